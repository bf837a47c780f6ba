"""Decides which ModelInfer requests are the same, by digests of their envelopes and tensors."""

from collections.abc import Mapping
from typing import Final

from google.protobuf.text_format import MessageToString

from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.kserve.request import Envelope, InferRequest
from infercache.protocol.kserve.tensors import part_count
from infercache_protos import inference

_SCHEDULING: Final = ("priority", "timeout")
_MAX_SHOWN: Final = 256
"""The most tensors and parameters that are described, and the most bytes of one parameter."""


def derive_key(space: Keyspace, headers: KeyedHeaders, request: InferRequest) -> bytes:
    """Makes the key of a whole request."""
    hash_bytes = space.hash_bytes
    envelope = request.declared.digests.get(space.dialect) or _digest_envelope(
        space, request.declared
    )
    if request.hashed_with is not hash_bytes:
        request.tensor_digests, request.hashed_with = request.hash_tensors(hash_bytes), hash_bytes
    return key_of(space, headers, envelope + request.tensor_digests)


def derive_keys(
    space: Keyspace,
    headers: KeyedHeaders,
    envelope: Envelope,
    columns: list[list[bytes | memoryview]],
) -> list[bytes]:
    """Makes the keys of many raw requests with one envelope. Each input has a column of tensors."""
    hash_bytes = space.hash_bytes
    parts = [envelope.digests.get(space.dialect) or _digest_envelope(space, envelope)]
    parts = parts * len(columns[0])
    for column in columns:
        for row, raw in enumerate(column):
            parts[row] = parts[row] + hash_bytes(raw)
    return [key_of(space, headers, part) for part in parts]


def _digest_envelope(space: Keyspace, envelope: Envelope) -> bytes:
    """Hashes an envelope, less what cannot change the answer, and remembers the digest.

    The order of inputs counts on every server: Triton's python models can see it too.
    """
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
    """Whether a parameter is a valid `priority` or `timeout`, which cannot change an answer.

    Triton refuses these with any other type or sign, and a hit must not hide that.
    """
    if name not in _SCHEDULING:
        return False
    if value.HasField("int64_param"):
        return value.int64_param >= 0
    return name == "priority" and value.HasField("uint64_param")


def describe_parts(space: Keyspace, request: InferRequest) -> list[tuple[str, str]]:
    """Describes the request's share of its key, for people. Contents are shown as digests."""
    brief = space.brief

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
    return parts
