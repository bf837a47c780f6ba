"""The cache key: the one function that decides which requests are the same.

A key hashes fixed-size digests of its parts: the keyspace, the metadata, the envelope and each raw
tensor. Any change to what is hashed needs a new KEY_FORMAT, and a way to find the entries that
releases have stored, as `coherence/old_keys.py` has for format 1.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from google.protobuf.text_format import MessageToString

from infercache.protocol.bans import Bans, tenant_purges
from infercache.protocol.digest import DIGEST_BYTES, HASHES, Hash, length_prefixed
from infercache.protocol.headers import TAG_BYTES, HeaderFilter, KeyedHeaders
from infercache.protocol.kserve.request import Envelope, InferRequest
from infercache.protocol.kserve.tensors import part_count
from infercache_protos import inference

KEY_FORMAT: Final = "2"
_SCHEDULING: Final = ("priority", "timeout")
_MAX_SHOWN: Final = 256
"""Tensors and parameters; and bytes of one parameter."""


@dataclass(frozen=True, slots=True)
class Keyspace:
    """All that a key holds beside the call itself."""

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
    if not tenant_header and (purged := tenant_purges(bans)):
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
    return sys.intern(f"{id(hash_bytes)} {triton}")


def derive_key(space: Keyspace, headers: KeyedHeaders, request: InferRequest) -> bytes:
    hash_bytes = space.hash_bytes
    metadata = headers.digest(hash_bytes, space.header_filter)
    envelope = request.envelope.digests.get(space.dialect) or _digest_envelope(
        space, request.envelope
    )
    if request.hashed_with is not hash_bytes:
        request.tensor_digests, request.hashed_with = request.hash_tensors(hash_bytes), hash_bytes
    whole = hash_bytes(space.digest + metadata + envelope + request.tensor_digests)
    digest = whole[: space.digest_bytes]
    return digest if space.bans is None else space.bans.key_for(digest, headers)


def derive_keys(
    space: Keyspace,
    headers: KeyedHeaders,
    envelope: Envelope,
    columns: list[list[bytes | memoryview]],
) -> list[bytes]:
    """`derive_key` for many raw requests with one envelope. Each input has a column of tensors."""
    hash_bytes = space.hash_bytes
    metadata = headers.digest(hash_bytes, space.header_filter)
    digest = envelope.digests.get(space.dialect) or _digest_envelope(space, envelope)
    parts = [space.digest + metadata + digest] * len(columns[0])
    for column in columns:
        for row, raw in enumerate(column):
            parts[row] = parts[row] + hash_bytes(raw)
    digests, bans = [hash_bytes(part)[: space.digest_bytes] for part in parts], space.bans
    return digests if bans is None else [bans.key_for(each, headers) for each in digests]


def _digest_envelope(space: Keyspace, envelope: Envelope) -> bytes:
    """The order of inputs counts on every server: Triton's python models can see it too."""
    request = envelope.parsed
    if space.triton:
        # Triton does not show a model how its version was spelled.
        request = inference.ModelInferRequest()
        request.CopyFrom(envelope.parsed)
        request.model_name = request.model_version = ""
        for name in _SCHEDULING:
            if name in request.parameters and _only_schedules(name, request.parameters[name]):
                del request.parameters[name]
    # Deterministic serialisation sorts maps, and like all protobuf it is free of ambiguity.
    digest = space.hash_bytes(request.SerializeToString(deterministic=True))
    envelope.digests[space.dialect] = digest
    return digest


def _only_schedules(name: str, value: inference.InferParameter) -> bool:
    """Triton refuses these with any other type or sign, and a hit must not hide that."""
    if name not in _SCHEDULING:
        return False
    if value.HasField("int64_param"):
        return value.int64_param >= 0
    return name == "priority" and value.HasField("uint64_param")


def describe_parts(
    space: Keyspace, headers: KeyedHeaders, request: InferRequest
) -> list[tuple[str, str]]:
    """The call's share of the key, for people. Contents and metadata are shown as digests."""

    def brief(data: bytes | memoryview) -> str:
        return f"{len(data)} bytes, {space.hash_bytes(data).hex()[:12]}"

    def text_of(value: inference.InferParameter) -> str:
        data = value.SerializeToString()
        return brief(data) if len(data) > _MAX_SHOWN else MessageToString(value, as_one_line=True)

    def shown(parameters: Mapping[str, inference.InferParameter]) -> str:
        return "".join(f" {name}={{{text_of(parameters[name])}}}" for name in sorted(parameters))

    parsed = request.envelope.parsed
    parts: list[tuple[str, str]] = []
    if (count := part_count(parsed.parameters, parsed.inputs, parsed.outputs)) > _MAX_SHOWN:
        parts.append(
            (
                f"{count} tensors and parameters",
                derive_key(space, KeyedHeaders(()), request).hex()[:12],
            )
        )
        parsed = inference.ModelInferRequest()
    for index, tensor in enumerate(parsed.inputs):
        if request.tensors:
            contents = f"raw, {brief(request.tensors[index])}"
        else:
            contents = f"typed, {brief(tensor.contents.SerializeToString())}"
        layout = f"{tensor.datatype} {list(tensor.shape)}"
        parts.append((f"input {tensor.name}", f"{layout} {contents}{shown(tensor.parameters)}"))
    parts += [(f"output {out.name}", f"requested{shown(out.parameters)}") for out in parsed.outputs]
    parts += [
        (f"parameter {name}", text_of(parsed.parameters[name]))
        for name in sorted(parsed.parameters)
        if not (space.triton and _only_schedules(name, parsed.parameters[name]))
    ]
    keyed = (header for header in headers.pairs if space.keys_header(header[0]))
    return parts + [(f"metadata {name.decode('latin-1')}", brief(value)) for name, value in keyed]
