"""Finds what ties a REST inference to one replica: a sequence, or shared memory.

Unlike the translator, this takes any body that some server might accept.
"""

import json
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from infercache.protocol.kserve.rest.skeleton import DATA_HOLE, Cut
from infercache_protos import inference

_SEQUENCE_PARAMETERS: Final = ("sequence_id", "sequence_start", "sequence_end")
_REGION: Final = "shared_memory_region"
_WORDS: Final = (b"sequence_", _REGION.encode())
_ESCAPED_LETTER: Final = re.compile(rb"\\u00[5-7]")
"""The only way to spell those words otherwise: `_` and the small letters are U+005F to U+007A."""
_PARSED_WHOLE_BYTES: Final = 1 << 20
"""Parsing takes many times a text's size, so a longer one has its tensors cut out first."""


class Ties(NamedTuple):
    """The state on a replica that an inference uses."""

    sequence: bytes | None = None
    """The sequence's id, in the same form as `Envelope.sequence` of the same call over gRPC."""
    shared_memory: bool = False
    in_doubt: bool = False
    """Whether the body may have either, but cannot be read. Such a call must not be cached."""

    def affinity(self, peer: str) -> bytes | None:
        """Returns what `Replicas.pick` keeps the call to a replica by, if anything."""
        return peer.encode() if self.shared_memory or self.in_doubt else self.sequence


NO_TIES: Final = Ties()
IN_DOUBT: Final = Ties(in_doubt=True)


class _Object(list[tuple[str, object]]):
    """A JSON object as its pairs, because servers differ on which value a repeated key has."""


def ties_of(body: bytes, json_length: int | None = None) -> Ties:
    """Reads a decompressed body. The usual one, which names neither, is only searched.

    `json_length` is Inference-Header-Content-Length, if it was sent: binary tensors follow it.
    """
    end = len(body) if json_length is None else min(json_length, len(body))
    if not _may_have_ties(body, end):
        return NO_TIES
    try:
        request = _parse(body, end)
    except (ValueError, RecursionError):
        return IN_DOUBT
    tensors = [
        tensor
        for listed in _values(request, "inputs", "outputs")
        if isinstance(listed, list)
        for tensor in listed
    ]
    return Ties(_sequence_of(request), any(_parameters(each, _REGION) for each in tensors))


def _may_have_ties(body: bytes, end: int) -> bool:
    if any(body.find(word, 0, end) >= 0 for word in _WORDS):
        return True
    if body.find(b"\0", 0, min(end, 4)) >= 0:  # UTF-16 or UTF-32, which Python's servers read
        return True
    escape = body.find(b"\\", 0, end)
    return escape >= 0 and _ESCAPED_LETTER.search(body, escape, end) is not None


def _parse(body: bytes, end: int) -> object:
    if end <= _PARSED_WHOLE_BYTES:
        text = body[:end]
    else:
        text = Cut(body, end, False).skeleton.replace(DATA_HOLE, b"[]")
    # Triton takes bytes that are not UTF-8 inside a string.
    decoded = text.decode(json.detect_encoding(text), "surrogateescape")
    return json.loads(decoded, object_pairs_hook=_Object, strict=False)


def _values(owner: object, *keys: str) -> Iterator[object]:
    if isinstance(owner, _Object):
        yield from (value for key, value in owner if key in keys)


def _parameters(owner: object, *names: str) -> list[object]:
    """Lists the values that a request or a tensor gives to parameters of these names."""
    return [value for each in _values(owner, "parameters") for value in _values(each, *names)]


def _sequence_of(request: object) -> bytes | None:
    if not _parameters(request, *_SEQUENCE_PARAMETERS):
        return None
    # Of several ids, Triton takes the first.
    given, parameter = [*_parameters(request, "sequence_id"), None][0], inference.InferParameter()
    if isinstance(given, str):
        parameter.string_param = given.encode(errors="replace").decode()
    elif type(given) is int and -(1 << 63) <= given < 1 << 63:
        parameter.int64_param = given
    elif type(given) is int and 0 <= given < 1 << 64:
        parameter.uint64_param = given
    return parameter.SerializeToString()
