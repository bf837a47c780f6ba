"""Repairs the headers of gRPC servers before libnghttp2 reads them.

HTTP/2 forbids a value that starts or ends with a space, and libnghttp2 resets the stream for one.
gRPC does not escape such spaces, and many of Triton's error messages end in one: the caller would
lose the status. So each header block is decoded here, and written again as plain literals.
A block that libnghttp2 would close the connection for is made to fit on the way.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import cast

import hpack
from hpack.hpack import encode_integer

from infercache.transport.header_limits import LONGEST_FIELD, fitted
from infercache.transport.long_fields import without_long_fields

_FRAME_HEADER = struct.Struct(">IBI")  # length and type, flags, stream
_HEADERS, _CONTINUATION = 0x1, 0x9
_END_STREAM, _END_HEADERS, _PADDED, _PRIORITY = 0x1, 0x4, 0x8, 0x20
_PRIORITY_BYTES = 5
_FRAGMENT = 16384
_INDEXED = 0x80
_MOST_KNOWN = 8
_LEAST_DECODED = 16 * LONGEST_FIELD


class BadHeadersError(ValueError):
    """The connection cannot go on."""


class HeaderRepair:
    """Rewrites the header blocks in one connection's incoming frames, and passes the rest on."""

    def __init__(self, max_passed_on: int, max_received: int) -> None:
        self._max_passed_on = max_passed_on
        self._limit = max_received
        self._decoder = hpack.Decoder(max(max_passed_on, _LEAST_DECODED))
        self._passing = 0
        """Bytes left of a frame that goes through as it is."""
        self._held = b""
        self._block = bytearray()
        self._end_stream = 0
        self._known: dict[bytes, bytes] = {}
        """Blocks that only refer to the table mean the same until another block changes it."""

    def feed(self, data: memoryview) -> Iterator[bytes | memoryview]:
        """The same stream of frames, in pieces."""
        if self._held:
            data, self._held = memoryview(self._held + data), b""
        passed, position = 0, self._passing
        while position + _FRAME_HEADER.size <= len(data):
            length_and_type, flags, stream_id = _FRAME_HEADER.unpack_from(data, position)
            length, kind = divmod(length_and_type, 256)
            start = position + _FRAME_HEADER.size
            if kind in (_HEADERS, _CONTINUATION):
                if len(self._block) + length > self._limit:
                    raise BadHeadersError(f"a header block is over {self._limit} bytes")
                if start + length > len(data):
                    break
                yield data[passed:position]
                yield self._on_fragment(kind, flags, stream_id, bytes(data[start : start + length]))
                passed = start + length
            position = start + length
        yield data[passed:position]
        self._passing = max(0, position - len(data))
        self._held = bytes(data[position:])

    def _on_fragment(self, kind: int, flags: int, stream_id: int, payload: bytes) -> bytes:
        if kind == _HEADERS:
            self._end_stream = flags & _END_STREAM
            if flags & _PADDED and payload:
                payload = payload[1 : len(payload) - payload[0]]
            if flags & _PRIORITY:
                payload = payload[_PRIORITY_BYTES:]
        self._block += payload
        if not flags & _END_HEADERS:
            return b""
        block = bytes(self._block)
        self._block.clear()
        return _frames(self._known.get(block) or self._repaired(block), self._end_stream, stream_id)

    def _repaired(self, block: bytes) -> bytes:
        try:
            if len(block) > LONGEST_FIELD:
                block = without_long_fields(block)
            headers = cast(Iterable[tuple[bytes, bytes]], self._decoder.decode(block, raw=True))
        except hpack.HPACKError as error:
            raise BadHeadersError(f"a header block does not decode ({error})") from None
        trimmed = tuple([(name, _trimmed(name, value)) for name, value in headers])
        literals = b"".join([_literal(*each) for each in fitted(trimmed, self._max_passed_on)])
        only_refers = min(block, default=0) >= _INDEXED
        if not only_refers or len(self._known) >= _MOST_KNOWN:
            self._known.clear()
        if only_refers and len(literals) <= _FRAGMENT:
            self._known[block] = literals
        return literals


def _trimmed(name: bytes, value: bytes) -> bytes:
    if value == value.strip():
        return value
    return value.replace(b" ", b"%20") if name == b"grpc-message" else value.strip()


def _literal(name: bytes, value: bytes) -> bytes:
    return b"".join(
        (b"\0", encode_integer(len(name), 7), name, encode_integer(len(value), 7), value)
    )


def _frames(block: bytes, end_stream: int, stream_id: int) -> bytes:
    frames = b""
    kind, flags = _HEADERS, end_stream
    while True:
        fragment, block = block[:_FRAGMENT], block[_FRAGMENT:]
        flags |= 0 if block else _END_HEADERS
        frames += _FRAME_HEADER.pack(len(fragment) << 8 | kind, flags, stream_id) + fragment
        if not block:
            return frames
        kind, flags = _CONTINUATION, 0
