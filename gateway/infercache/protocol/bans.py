"""Retires one answer, or one tenant's answers, by giving their requests other keys.

A model's generation carries a set of bans, which only grows until the generation is replaced. A ban
is a key, or a tenant's tag with a count of its purges. Like a new generation, a ban needs no clock,
and whatever is still on its way from the upstream lands under a key that nobody asks for.
"""

from collections.abc import Iterable
from typing import Final

from infercache.protocol.digest import DIGEST_BYTES, Hash
from infercache.protocol.headers import TAG_BYTES, KeyedHeaders

MOST_BANS: Final = 2048
"""Past this many, the model's generation is replaced instead."""
_TENANT_BAN_BYTES: Final = TAG_BYTES + 4
PROTOCOL_TAG: Final = b"\0\0\0\0REST"
"""Banned like a tenant's tag, it retires the answers that a model has given over KServe REST."""


def tenant_purges(bans: Iterable[bytes]) -> dict[bytes, bytes]:
    """Returns each tenant's latest ban, by the tenant's tag."""
    return {ban[:TAG_BYTES]: ban for ban in sorted(bans) if len(ban) == _TENANT_BAN_BYTES}


def banned_keys(bans: Iterable[bytes]) -> frozenset[bytes]:
    """Returns the bans that are keys, and not tenants."""
    return frozenset([ban for ban in bans if len(ban) != _TENANT_BAN_BYTES])


def next_tenant_ban(bans: Iterable[bytes], tag: bytes) -> bytes:
    """Makes the ban that purges a tenant once more than these bans have."""
    purges = int.from_bytes(tenant_purges(bans).get(tag, tag)[TAG_BYTES:])
    return tag + (purges + 1).to_bytes(_TENANT_BAN_BYTES - TAG_BYTES)


def merged(bans: frozenset[bytes], more: Iterable[bytes]) -> frozenset[bytes]:
    """Joins two sets of bans, keeping only each tenant's latest."""
    both = bans.union(more)
    return banned_keys(both).union(tenant_purges(both).values())


class Bans:
    """Turns the digest of a request into its key, under one model's bans.

    A key is a digest, then the tag of the upstream's identity, then the tenant's tag, by which
    erasure finds it. A ban covers a digest, so it also reaches gateways with other identities.
    """

    def __init__(
        self, bans: frozenset[bytes], tenant_header: bytes, identity_tag: bytes, hash_bytes: Hash
    ) -> None:
        self._digests = frozenset([key[:DIGEST_BYTES] for key in banned_keys(bans)])
        self._tenants = tenant_purges(bans)
        self._tenant_header = tenant_header
        self._identity_tag = identity_tag
        self._hash_bytes = hash_bytes

    def key_for(self, digest: bytes, headers: KeyedHeaders) -> bytes:
        """Makes the key for a request's digest, hashing it again while it is banned."""
        tags = headers.tenant_tags(self._tenant_header)
        if tags and self._tenants and (salt := self._salt(tags)):
            digest = self._hash_bytes(digest + salt)[:DIGEST_BYTES]
        while self._digests and digest in self._digests:
            digest = self._hash_bytes(digest)[:DIGEST_BYTES]
        return digest + self._identity_tag + (tags[0] if tags else b"")

    def protocol_salt(self) -> bytes:
        """Returns what a KServe REST key must hold, so that a ban of `PROTOCOL_TAG` changes it."""
        return self._tenants.get(PROTOCOL_TAG, b"")

    def has_several_tenants(self, headers: KeyedHeaders) -> bool:
        """Whether a call names more than one tenant.

        A key holds only one tenant's tag, so the erasure of another would miss its answer.
        """
        return len(set(headers.tenant_tags(self._tenant_header))) > 1

    def retire(self, keys: list[bytes], headers: KeyedHeaders, made_under: "Bans | None") -> bool:
        """Whether these bans cover any of the keys, which were made under earlier bans.

        They cover them all if a reload has changed the upstream's identity since.
        """
        if made_under is not None and made_under._identity_tag != self._identity_tag:
            return True
        tags = headers.tenant_tags(self._tenant_header)
        if self._salt(tags) != (b"" if made_under is None else made_under._salt(tags)):
            return True
        return any(key[:DIGEST_BYTES] in self._digests for key in keys)

    def _salt(self, tags: list[bytes]) -> bytes:
        """Returns the bans of these tenants, which their digests are hashed again with."""
        return b"".join([self._tenants.get(tag, b"") for tag in tags])
