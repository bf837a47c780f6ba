"""Splits a ModelInfer request or reply at its top-level fields, without copying tensor bytes."""

from collections.abc import Iterable
from typing import Final

ID_TAG: Final = 3 << 3 | 2
REQUEST_RAW_TAG: Final = 7 << 3 | 2
REPLY_RAW_TAG: Final = 6 << 3 | 2
_MAX_FIELDS: Final = 8192
_MAX_ID_BYTES: Final = 1 << 20
COPY_BELOW: Final = 4096  # where a copy is quicker than a view
_MAX_INTERLEAVED: Final = 64 << 10
"""The largest envelope that may alternate with tensors, since each turn copies it again."""


class UnscannableError(ValueError):
    """The message is malformed, or is not in the plain form that protobuf's writers produce."""

    def __init__(self, envelope: bytes, unknown_field: bool) -> None:
        self.envelope = envelope
        """The part of the envelope that came before the fault."""
        self.unknown_field = unknown_field


def scan(message: bytes, raw_tag: int) -> tuple[bytes, bytes, list[bytes | memoryview]]:
    """Returns the envelope (all but `id` and raw tensors), the `id`, and the raw tensors.

    Every field of both messages is length-delimited, and the raw tensors have the highest number.
    """
    envelope = request_id = b""
    tensors: list[bytes | memoryview] = []
    position = copied = tag = id_bytes = 0
    size = len(message)
    try:
        for _ in range(_MAX_FIELDS):
            if position >= size:
                break
            tag = message[position]
            length = message[position + 1]
            start = position + 2
            if length > 0x7F:
                length, start = long_length(message, position + 1)
            end = start + length
            if tag == raw_tag:
                tensors.append(
                    message[start:end] if length < COPY_BELOW else memoryview(message)[start:end]
                )
            elif tag == ID_TAG:
                id_bytes += length
                if id_bytes > _MAX_ID_BYTES:
                    break
                request_id = message[start:end]
                if not request_id.isascii():
                    request_id.decode()  # servers refuse a non-UTF-8 id, so a hit must too
            elif tag & 7 == 2 and 8 < tag < raw_tag:
                position = end
                continue
            else:
                break
            if position > copied:
                if len(envelope) > _MAX_INTERLEAVED:
                    break
                envelope = envelope + message[copied:position]
            position = copied = end
    except (IndexError, UnicodeDecodeError):
        pass
    if position == size:
        return envelope + message[copied:] if copied < size else envelope, request_id, tensors
    raise UnscannableError(envelope + message[copied:position], tag >> 3 > raw_tag >> 3)


def long_length(message: bytes, position: int) -> tuple[int, int]:
    """Reads a varint length of up to five bytes. Returns it, and the position after it."""
    length = 0
    for shift in range(0, 35, 7):
        byte = message[position]
        position += 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return length, position
    raise IndexError


def delimited(tag: int, payload: bytes | memoryview) -> bytes:
    """Encodes one length-delimited protobuf field."""
    return field_header(tag, len(payload)) + payload


def with_fields(message: bytes, tag: int, payloads: Iterable[bytes | memoryview]) -> bytes:
    """Appends a length-delimited field for each payload, which is copied just once."""
    parts: list[bytes | memoryview] = [message]
    for payload in payloads:
        parts += field_header(tag, len(payload)), payload
    return b"".join(parts)


def field_header(tag: int, length: int) -> bytes:
    """Encodes the tag and the length that come before a field's payload."""
    if length <= 0x7F:
        return bytes((tag, length))
    header = [tag]
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return bytes(header)
