"""Finds what ties a REST inference to one replica: a sequence, or shared memory.

Unlike the translator, this takes any body that some server might accept.
"""

import json
import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from infercache.protocol.kserve.rest.skeleton import DATA_HOLE, SplitBody
from infercache_protos import inference

_SEQUENCE_PARAMETERS: Final = ("sequence_id", "sequence_start", "sequence_end")
_REGION: Final = "shared_memory_region"
_WORDS: Final = (b"sequence_", _REGION.encode())
_ESCAPED_LETTER: Final = re.compile(rb"\\u00[5-7]")
"""Matches the escapes that could hide those words: `_` and small letters are U+005F to U+007A."""
_PARSED_WHOLE_BYTES: Final = 1 << 20
"""The largest text that is parsed with its tensors, as parsing takes many times its size."""


class Ties(NamedTuple):
    """The state on a replica that an inference uses."""

    sequence: bytes | None = None
    """The sequence's id, in the same form as `Envelope.sequence` of the same call over gRPC."""
    shared_memory: bool = False
    in_doubt: bool = False
    """Whether the body may use either, but cannot be parsed. Such a call must not be cached."""

    def affinity(self, peer: str) -> bytes | None:
        """Returns the key by which `Replicas.pick` keeps the call on one replica, or None."""
        return peer.encode() if self.shared_memory or self.in_doubt else self.sequence


NO_TIES: Final = Ties()
IN_DOUBT: Final = Ties(in_doubt=True)


class _Object(list[tuple[str, object]]):
    """A JSON object as its pairs, because servers differ on which value a repeated key has."""


def ties_of(body: bytes, json_length: int | None = None) -> Ties:
    """Returns the sequence and the shared memory that a decompressed request body uses.

    A body that mentions neither is searched, but not parsed. `json_length` is
    Inference-Header-Content-Length, if it was sent: binary tensors follow the JSON.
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
    """Whether the JSON might mention a sequence or shared memory, judging by a quick search."""
    if any(body.find(word, 0, end) >= 0 for word in _WORDS):
        return True
    if body.find(b"\0", 0, min(end, 4)) >= 0:  # UTF-16 or UTF-32, which Python's servers read
        return True
    escape = body.find(b"\\", 0, end)
    return escape >= 0 and _ESCAPED_LETTER.search(body, escape, end) is not None


def _parse(body: bytes, end: int) -> object:
    """Parses the JSON as leniently as any server does, leaving out a long body's tensors."""
    if end <= _PARSED_WHOLE_BYTES:
        text = body[:end]
    else:
        text = SplitBody(body, end, False).skeleton.replace(DATA_HOLE, b"[]")
    # Triton takes bytes that are not UTF-8 inside a string.
    decoded = text.decode(json.detect_encoding(text), "surrogateescape")
    return json.loads(decoded, object_pairs_hook=_Object, strict=False)


def _values(owner: object, *keys: str) -> Iterator[object]:
    """Yields every value that a JSON object has for these keys, repeats included."""
    if isinstance(owner, _Object):
        yield from (value for key, value in owner if key in keys)


def _parameters(owner: object, *names: str) -> list[object]:
    """Lists the values that a request or a tensor gives to parameters of these names."""
    return [value for each in _values(owner, "parameters") for value in _values(each, *names)]


def _sequence_of(request: object) -> bytes | None:
    """Returns the request's sequence id as a serialised parameter, or None without a sequence."""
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
