"""gRPC's message framing: a compression flag, a length, and the message."""

import struct
import zlib
from collections.abc import Callable
from typing import Final

from infercache.protocol.status import Code, RpcError, failure, over_limit

PREFIX: Final = struct.Struct(">BI")
PREFIX_BYTES: Final = 5
ACCEPTED_ENCODINGS: Final = b"identity,deflate,gzip"
_WINDOW_BITS: Final = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_SMALL_CHUNK: Final = 1024


def prefix_of(message: bytes) -> bytes:
    """Returns the five bytes that go before an uncompressed message."""
    return len(message).to_bytes(PREFIX_BYTES, "big")  # the flag is the top byte, and is 0


def plain_length(data: bytes) -> int:
    """Returns the length of the message that `data` starts with.

    Returns -1 if the message is compressed, or if its prefix is cut short.
    """
    if len(data) < PREFIX_BYTES or data[0]:
        return -1
    return data[1] << 24 | data[2] << 16 | data[3] << 8 | data[4]


def is_one_message(data: bytes, limit: int) -> bool:
    """Whether `data` is exactly one uncompressed message, of at most `limit` bytes."""
    length = plain_length(data)
    return 0 <= length <= limit and length == len(data) - PREFIX_BYTES


class Deframer:
    """Turns the DATA of one stream into messages.

    Memory is taken only as bytes arrive, and never for the length that a prefix claims.
    """

    def __init__(self, encoding: bytes, max_message_size: int) -> None:
        self.encoding = encoding
        self.on_piece: Callable[[bytes], None] | None = None
        """If set, it is called with each piece of a message as it arrives."""
        self._limit = max_message_size
        self._prefix = b""
        self._compressed = False
        self._missing = -1  # bytes that the current message lacks; -1 between messages
        self._chunks: list[bytes] = []

    @property
    def mid_message(self) -> bool:
        """Whether a message has begun to arrive and has not ended."""
        return self._missing >= 0 or bool(self._prefix)

    def feed(self, data: bytes) -> list[tuple[bool, bytes]]:
        """Returns the messages that `data` completes, each after whether it needs `inflate`."""
        if not self.mid_message and is_one_message(data, self._limit):
            return [(False, data[PREFIX_BYTES:])]
        return [(compressed, b"".join(pieces)) for compressed, pieces in self.feed_pieces(data)]

    def feed_pieces(self, data: bytes) -> list[tuple[bool, list[bytes]]]:
        """Works as `feed` does, but leaves each message in the pieces that it came in."""
        size = len(data)
        if size < self._missing:
            self._keep(data)
            return []
        messages = []
        position = 0
        while position < size:
            if self._missing < 0:
                wanted = PREFIX_BYTES - len(self._prefix)
                self._prefix += data[position : position + wanted]
                position += wanted
                if len(self._prefix) < PREFIX_BYTES:
                    break
                self._begin_message()
            chunk = data[position : position + self._missing]
            position += len(chunk)
            self._keep(chunk)
            if not self._missing:
                messages.append((self._compressed, self._chunks))
                self._chunks, self._missing = [], -1
        return messages

    def inflate(self, compressed: bytes) -> bytes:
        """Decompresses a message. Raises RpcError if it is malformed or too large."""
        inflater = zlib.decompressobj(_WINDOW_BITS[self.encoding])
        try:
            message = inflater.decompress(compressed, self._limit + 1)
        except zlib.error as error:
            raise _malformed(f"the message does not decompress ({error})") from None
        if len(message) > self._limit:
            what = f"the message is over {self._limit} bytes once decompressed"
            raise RpcError(over_limit("message_size", what))
        if not inflater.eof or inflater.unused_data:
            raise _malformed("the compressed message is cut short, or has bytes after its end")
        return message

    def _begin_message(self) -> None:
        """Reads a complete prefix. Raises RpcError if its flag or its length is not allowed."""
        flag, length = PREFIX.unpack(self._prefix)
        if flag > 1:
            raise _malformed(f"a message starts with the flag {flag}, which gRPC does not define")
        if length > self._limit:
            what = f"a message of {length} bytes is over {self._limit}"
            raise RpcError(over_limit("message_size", what))
        if flag and self.encoding == b"identity":
            raise _malformed("a message is compressed, but the call names no grpc-encoding")
        if flag and self.encoding not in _WINDOW_BITS:
            problem = f"grpc-encoding {self.encoding.decode('latin-1')!r} is not gzip or deflate"
            raise RpcError(failure(Code.UNIMPLEMENTED, problem))
        self._prefix, self._compressed, self._missing = b"", bool(flag), length

    def _keep(self, chunk: bytes) -> None:
        """Adds a chunk to the message that is arriving."""
        # Merged, or a message sent in tiny frames would take many times its size.
        if len(chunk) < _SMALL_CHUNK and self._chunks and len(self._chunks[-1]) < _SMALL_CHUNK:
            self._chunks[-1] += chunk
        else:
            self._chunks.append(chunk)
        self._missing -= len(chunk)
        if self.on_piece is not None:
            self.on_piece(chunk)


def _malformed(problem: str) -> RpcError:
    return RpcError(failure(Code.INTERNAL, problem))
