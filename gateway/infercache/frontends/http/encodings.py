"""Decompresses requests and compresses responses, with gzip or deflate."""

import re
import struct
import zlib
from typing import Final

from infercache.frontends.http.responses import HttpError

_WINDOW_BITS: Final = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_WEIGHED: Final = re.compile(rb"(gzip|deflate|identity)(?:\s*;\s*q=([01](?:\.[0-9]*)?))?")
_FASTEST: Final = 1
_GZIP_HEADER: Final = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_GZIP_TRAILER: Final = struct.Struct("<II")
_ZLIB_HEADER: Final = b"\x78\x01"
_STORED_BLOCK: Final = struct.Struct("<xHH")
"""Begins an uncompressed block that is not the last: its length, and that length's complement."""


def preferred_encoding(accepted: list[bytes]) -> bytes:
    """Picks gzip or deflate by the weights in Accept-Encoding. Empty means no compression."""
    best, best_weight = b"", 0.0
    for item in accepted:
        if (found := _WEIGHED.fullmatch(item)) and (weight := float(found[2] or 1)) > best_weight:
            best, best_weight = found[1], weight
    return best if best in _WINDOW_BITS else b""


def can_inflate(encoding: bytes) -> bool:
    return encoding in _WINDOW_BITS


def inflate(body: bytes, encoding: bytes, limit: int) -> bytes | None:
    """Decompresses a body. Returns None if it is over `limit`. Raises HttpError if malformed."""
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise HttpError(400, f"the body does not decompress ({error})") from None
    if len(plain) > limit:
        return None
    if not inflater.eof or inflater.unused_data:
        raise HttpError(400, "the compressed body is cut short, or has bytes after its end")
    return plain


def deflate(body: bytes, encoding: bytes) -> bytes:
    return zlib.compress(body, _FASTEST, _WINDOW_BITS[encoding])


def deflate_end(end: bytes) -> bytes:
    """Compresses the end of a body into bare deflate blocks, for `join_deflated`."""
    return zlib.compress(end, _FASTEST, -zlib.MAX_WBITS)


def join_deflated(body: bytes, cut: int, blocks: bytes, encoding: bytes) -> bytes:
    """Encodes a body, given the blocks for `body[cut:]`. The bytes before go uncompressed.

    `cut` must be under 64 KiB.
    """
    if encoding == b"gzip":
        header, trailer = _GZIP_HEADER, _GZIP_TRAILER.pack(zlib.crc32(body), len(body))
    else:
        header, trailer = _ZLIB_HEADER, zlib.adler32(body).to_bytes(4, "big")
    return b"".join([header, _STORED_BLOCK.pack(cut, cut ^ 0xFFFF), body[:cut], blocks, trailer])
