"""Checks that the envelope of a request or a reply is cheap enough to parse.

Parsed, a two-byte field can take a hundred bytes, and millions of them would stall the loop.
"""

from typing import Final

import numpy as np

from infercache.protocol.kserve.scan import long_length

SMALL_BYTES: Final = 64 << 10
"""The size up to which a message is quick to parse, whatever it holds."""
MAX_PARTS: Final = 1024
"""The most tensors and parameters in one message."""
_MAX_REQUEST_BYTES: Final = 8 << 20
MAX_REPLY_BYTES: Final = 32 << 20
"""The largest envelope of a reply. A request's limit is lower, as it is serialised again."""
_MAX_FIELDS: Final = 1 << 14
_MAX_STRINGS: Final = 1 << 16
_MAX_SHAPE_BYTES: Final = 1 << 16
_MAX_INTEGERS: Final = 1 << 20
"""The most typed integers, each of which may take one byte on the wire and eight once parsed."""

_FIRST_TENSOR_FIELD: Final = 5
_STRING_TAG: Final = 8 << 3 | 2
_OTHER, _SHAPE, _INTEGERS, _MESSAGE, _TENSOR, _OUTPUT, _ENTRY, _CONTENTS, _VALUE = range(9)
_KINDS: Final[dict[int, dict[int, int]]] = {
    _MESSAGE: {4: _ENTRY, 5: _TENSOR, 6: _OUTPUT},
    _TENSOR: {3: _SHAPE, 4: _ENTRY, 5: _CONTENTS},
    _OUTPUT: {2: _ENTRY},
    _ENTRY: {2: _VALUE},
    _CONTENTS: dict.fromkeys(range(1, 6), _INTEGERS),
    _VALUE: {},
}
"""What each message's fields hold, by number. Requests and replies number theirs alike."""


def is_cheap_to_parse(envelope: bytes, max_bytes: int = _MAX_REQUEST_BYTES) -> bool:
    """Whether an envelope can be parsed without stalling the loop or taking much memory."""
    if len(envelope) <= SMALL_BYTES:
        return True
    try:
        return len(envelope) <= max_bytes and _is_within_bounds(envelope)
    except IndexError:
        return False


def _is_within_bounds(envelope: bytes) -> bool:
    """Whether the counts of an envelope's fields, strings and integers are within the limits."""
    fields = strings = parts = shape_bytes = 0
    integers: list[bytes] = []
    messages = [(_MESSAGE, 0, len(envelope))]
    while messages:
        parent, position, limit = messages.pop()
        kinds = _KINDS[parent]
        parts += parent in (_TENSOR, _OUTPUT, _ENTRY)
        if parent == _CONTENTS:  # a tight loop for what may be many, in an ordinary message
            while position < limit and envelope[position] == _STRING_TAG:
                length = envelope[position + 1]
                position = position + 2 + length if length < 0x80 else _span(envelope, position)[1]
                strings += 1
                if position > limit or strings > _MAX_STRINGS:
                    return False
        while position < limit:
            kind = kinds.get(envelope[position] >> 3, _OTHER)
            start, position = _span(envelope, position)
            fields += 1
            if position > limit or fields > _MAX_FIELDS or parts > MAX_PARTS:
                return False
            if kind > _MESSAGE:
                messages.append((kind, start, position))
            elif kind == _SHAPE:
                shape_bytes += position - start
            elif kind == _INTEGERS:
                integers.append(envelope[start:position])
    last_bytes = np.frombuffer(b"".join(integers), "u1") < 0x80  # of each varint
    return shape_bytes <= _MAX_SHAPE_BYTES and int(np.count_nonzero(last_bytes)) <= _MAX_INTEGERS


def without_tensors(envelope: bytes) -> bytes:
    """Returns just the fields that routing needs: the model, its version and the parameters.

    The scanner has already bounded the number of fields.
    """
    kept: list[bytes] = []
    position, room = 0, SMALL_BYTES
    while position < len(envelope):
        try:
            _, end = _span(envelope, position)
        except IndexError:
            break
        if envelope[position] >> 3 < _FIRST_TENSOR_FIELD and end - position <= room:
            kept.append(envelope[position:end])
            room -= end - position
        position = end
    return b"".join(kept)


def _span(message: bytes, position: int) -> tuple[int, int]:
    """Returns where a field's value starts and ends. Raises IndexError for an unusual field."""
    wire_type, start = message[position] & 0x87, position + 1
    if wire_type == 2:
        length = message[start]
        length, start = (length, start + 1) if length < 0x80 else long_length(message, start)
        return start, start + length
    if wire_type in (1, 5):
        return start, start + (8 if wire_type == 1 else 4)
    if wire_type == 0:
        for last in range(start, start + 10):
            if message[last] < 0x80:
                return start, last + 1
    raise IndexError
