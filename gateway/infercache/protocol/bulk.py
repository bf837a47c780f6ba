"""Judges a large request envelope before it is parsed.

Parsed, a two-byte field can take a hundred bytes, and millions of them would stall the loop.
"""

import contextlib
from collections.abc import Iterator

from infercache.protocol.scan import long_length

_INPUT, _OUTPUT, _SHAPE, _CONTENTS = 5, 6, 3, 5
_LAST_INTEGER_CONTENTS = 5
_MAX_FIELDS = 1 << 16
_MAX_SHAPE_BYTES = 1 << 16
_MAX_INTEGER_BYTES = 16 << 20
"""Of typed integers, each of which may take one byte on the wire and eight once parsed."""


def is_cheap_to_parse(envelope: bytes) -> bool:
    shape_bytes = integer_bytes = 0
    try:
        for count, (path, size) in enumerate(_walk(envelope, (), 0, len(envelope))):
            if count >= _MAX_FIELDS:
                return False
            if path == (_INPUT, _SHAPE):
                shape_bytes += size
            elif len(path) == 3 and path[2] <= _LAST_INTEGER_CONTENTS:
                integer_bytes += size
    except IndexError:
        return False
    return shape_bytes <= _MAX_SHAPE_BYTES and integer_bytes <= _MAX_INTEGER_BYTES


def without_tensors(envelope: bytes) -> bytes:
    """Enough to route by: the model and the parameters. The scanner has bounded their number."""
    kept, position = [], 0
    with contextlib.suppress(IndexError):
        for number, _, end in _fields(envelope, 0, len(envelope)):
            if number < _INPUT:
                kept.append(envelope[position:end])
            position = end
    return b"".join(kept)


def _walk(
    message: bytes, parent: tuple[int, ...], position: int, limit: int
) -> Iterator[tuple[tuple[int, ...], int]]:
    """The numbers that lead to each field, and its size."""
    for number, start, end in _fields(message, position, limit):
        path = (*parent, number)
        yield path, end - start
        if path in ((_INPUT,), (_OUTPUT,), (_INPUT, _CONTENTS)):
            yield from _walk(message, path, start, end)


def _fields(message: bytes, position: int, limit: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number and span. Raises IndexError at one that is unusual, or overruns."""
    while position < limit:
        tag = message[position]
        if tag & 0x87 == 0:  # a number on its own, as some writers send a shape
            start, end = position + 1, _end_of_varint(message, position + 1)
        elif tag & 0x87 == 2:
            length, start = long_length(message, position + 1)
            end = start + length
        else:
            raise IndexError
        if end > limit:
            raise IndexError
        yield tag >> 3, start, end
        position = end


def _end_of_varint(message: bytes, position: int) -> int:
    for end in range(position, position + 10):
        if message[end] < 0x80:
            return end + 1
    raise IndexError
