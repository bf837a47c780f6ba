"""Makes cache keys, from a model's keyspace, a call's headers and the digests of a request.

Any change to what is hashed, here or in an API, needs a new KEY_FORMAT, and a way to find the
entries that releases have stored, as `apis/old_keys.py` has for format 1.
"""

import sys
from dataclasses import dataclass
from typing import Final

from infercache.protocol.bans import PROTOCOL_TAG, Bans, tenant_purges
from infercache.protocol.digest import DIGEST_BYTES, HASHES, Hash, length_prefixed
from infercache.protocol.headers import TAG_BYTES, HeaderFilter, KeyedHeaders

KEY_FORMAT: Final = "2"


@dataclass(frozen=True, slots=True)
class Keyspace:
    """All that a key holds beside the call itself: the model, its generation and its rule."""

    hash_bytes: Hash
    digest: bytes
    triton: bool
    header_filter: HeaderFilter
    dialect: str
    """Keyspaces of one dialect digest an envelope alike."""
    bans: Bans | None = None
    """None unless there are tenants, an identity, or purged requests."""
    names: bytes = b""
    """The upstream, model, version and revision that `digest` covers."""
    digest_bytes: int = DIGEST_BYTES

    def brief(self, data: bytes | memoryview) -> str:
        """Describes bytes by their length and a short digest, without giving them away."""
        return f"{len(data)} bytes, {self.hash_bytes(data).hex()[:12]}"

    def keys_header(self, name: bytes) -> bool:
        """Whether a header of `KeyedHeaders.pairs` is in the key."""
        return self.header_filter.keeps(name)


def keyspace(
    hash_bytes: Hash,
    *,
    upstream: str,
    model: str,
    version: str,
    revision: str,
    generation: bytes,
    fingerprint: bytes,
    triton: bool,
    ignored_metadata: frozenset[str],
    key_metadata: frozenset[str] | None = None,
    tenant_header: str = "",
    bans: frozenset[bytes] = frozenset(),
    identity: str = "",
) -> Keyspace:
    """Makes the keyspace of one version of a model. `fingerprint` stands for its config."""
    chosen = HeaderFilter(ignored_metadata, key_metadata, tenant_header)
    purged = {tag: ban for tag, ban in tenant_purges(bans).items() if tag != PROTOCOL_TAG}
    if purged and not tenant_header:
        # Without that header, the purged tenants cannot be told from the rest.
        revision += length_prefixed(*purged.values()).hex()
    # What is ignored counts too: an answer to any tenant must not outlive the rule that allowed it.
    names = length_prefixed(upstream, model, version, revision, str(triton))
    digest = hash_bytes(length_prefixed(KEY_FORMAT, names, generation, fingerprint, *chosen.terms))
    identity_tag = HASHES["sha256"](identity.encode())[:TAG_BYTES] if identity else b""
    applied = None
    if tenant_header or bans or identity:
        applied = Bans(bans, tenant_header.encode(), identity_tag, hash_bytes)
    return Keyspace(
        hash_bytes, digest, triton, chosen, dialect_of(hash_bytes, triton), applied, names
    )


def dialect_of(hash_bytes: Hash, triton: bool) -> str:
    """Returns a name that keyspaces share if they digest an envelope alike."""
    return sys.intern(f"{id(hash_bytes)} {triton}")


def key_of(space: Keyspace, headers: KeyedHeaders, request: bytes) -> bytes:
    """Makes a key. `request` is an API's digest of all that can change a request's answer."""
    hash_bytes = space.hash_bytes
    whole = hash_bytes(space.digest + headers.digest(hash_bytes, space.header_filter) + request)
    digest = whole[: space.digest_bytes]
    return digest if space.bans is None else space.bans.key_for(digest, headers)
