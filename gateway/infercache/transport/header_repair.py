"""Repairs the headers of gRPC servers before libnghttp2 reads them.

HTTP/2 forbids a value that starts or ends with a space, and libnghttp2 resets the stream for one.
gRPC does not escape such spaces, and many of Triton's error messages end in one: the caller would
lose the status. So each header block is decoded here, and one that needs it is written again as
plain literals. A block that libnghttp2 would close the connection for is made to fit on the way.
"""

import struct
from collections.abc import Iterable
from typing import Final, cast

import hpack
from hpack.hpack import encode_integer

from infercache.transport.header_limits import LONGEST_FIELD, fitted
from infercache.transport.long_fields import without_long_fields

_FRAME_START: Final = struct.Struct(">IB")  # length and type, flags
_FRAME_HEADER_BYTES: Final = 9
_HEADERS: Final = 0x1
_CONTINUATION: Final = 0x9
_END_STREAM: Final = 0x1
_END_HEADERS: Final = 0x4
_PADDED: Final = 0x8
_PRIORITY: Final = 0x20
_PRIORITY_BYTES: Final = 5
_FRAGMENT: Final = 16384
_INDEXED: Final = 0x80
_MOST_KNOWN: Final = 8
_LEAST_DECODED: Final = 16 * LONGEST_FIELD


class BadHeadersError(ValueError):
    """A header block cannot be decoded or is too large, so the connection must close."""

    intact: bytes = b""
    """The frames that came before the bad block, and can still be read."""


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
        self._rewrites = False
        """Once one block is rewritten, libnghttp2's table is out of step, so all must be."""
        self._known: dict[bytes, bytes] = {}
        """Blocks that only refer to the table mean the same until another block changes it."""

    def feed(self, data: bytes) -> bytes:
        """Takes bytes from the socket, and returns as much of the repaired stream as is ready."""
        if self._held:
            data, self._held = self._held + data, b""
        repaired: list[bytes] = []
        size, passed, position = len(data), 0, self._passing
        try:
            while (start := position + _FRAME_HEADER_BYTES) <= size:
                end = start + (data[position] << 16 | data[position + 1] << 8 | data[position + 2])
                if data[position + 3] in (_HEADERS, _CONTINUATION):
                    if len(self._block) + end - start > self._limit:
                        raise BadHeadersError(f"a header block is over {self._limit} bytes")
                    if end > size:
                        break
                    if (frames := self._on_fragment(data, position, end)) is not None:
                        repaired += [data[passed:position], frames]
                        passed = end
                position = end
        except BadHeadersError as error:
            error.intact = b"".join([*repaired, data[passed:position]])
            raise
        self._passing, self._held = max(0, position - size), data[position:]
        if repaired or self._held:
            return b"".join([*repaired, data[passed:position]])
        return data

    def _on_fragment(self, data: bytes, position: int, end: int) -> bytes | None:
        """Returns the frames that replace a HEADERS or CONTINUATION frame, or None to keep it."""
        flags, payload = data[position + 4], data[position + _FRAME_HEADER_BYTES : end]
        if data[position + 3] == _HEADERS:
            self._end_stream = flags & _END_STREAM
            if flags & _PADDED and payload:
                payload = payload[1 : len(payload) - payload[0]]
            if flags & _PRIORITY:
                payload = payload[_PRIORITY_BYTES:]
        if self._block or not flags & _END_HEADERS:
            self._block += payload
            self._rewrites = True
            if not flags & _END_HEADERS:
                return b""
            payload, self._block = bytes(self._block), bytearray()
        literals = self._known.get(payload) or self._repaired(payload)
        if not self._rewrites:
            return None
        return _frames(literals, self._end_stream, data[position + 5 : position + 9])

    def _repaired(self, block: bytes) -> bytes:
        """Decodes a header block, repairs its values, and encodes it again as plain literals."""
        try:
            if len(block) > LONGEST_FIELD:
                block, self._rewrites = without_long_fields(block), True
            headers = cast(Iterable[tuple[bytes, bytes]], self._decoder.decode(block, raw=True))
        except hpack.HPACKError as error:
            raise BadHeadersError(f"a header block does not decode ({error})") from None
        sent = tuple(headers)
        repaired = fitted(
            tuple([(n, _trimmed(n, value)) for n, value in sent]), self._max_passed_on
        )
        self._rewrites = self._rewrites or repaired != sent
        literals = b"".join([_literal(name, value) for name, value in repaired])
        only_refers = min(block, default=0) >= _INDEXED
        if not only_refers or len(self._known) >= _MOST_KNOWN:
            self._known.clear()
        if only_refers and len(literals) <= _FRAGMENT:
            self._known[block] = literals
        return literals


def _trimmed(name: bytes, value: bytes) -> bytes:
    """Removes the spaces around a header's value, or percent-encodes those of `grpc-message`."""
    if value == value.strip():
        return value
    return value.replace(b" ", b"%20") if name == b"grpc-message" else value.strip()


def _literal(name: bytes, value: bytes) -> bytes:
    """Encodes one header as an HPACK literal that is not added to the table."""
    return b"".join(
        (b"\0", encode_integer(len(name), 7), name, encode_integer(len(value), 7), value)
    )


def _frames(block: bytes, end_stream: int, stream_id: bytes) -> bytes:
    """Splits a header block into a HEADERS frame and any CONTINUATION frames."""
    frames = b""
    kind, flags = _HEADERS, end_stream
    while True:
        fragment, block = block[:_FRAGMENT], block[_FRAGMENT:]
        flags |= 0 if block else _END_HEADERS
        frames += _FRAME_START.pack(len(fragment) << 8 | kind, flags) + stream_id + fragment
        if not block:
            return frames
        kind, flags = _CONTINUATION, 0
