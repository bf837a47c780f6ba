"""Decompresses requests and compresses responses, with gzip or deflate."""

import re
import zlib
from typing import Final

from infercache.frontends.http.responses import HttpError

_WINDOW_BITS: Final = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_WEIGHED: Final = re.compile(rb"(gzip|deflate|identity)(?:\s*;\s*q=([01](?:\.[0-9]*)?))?")
_FASTEST: Final = 1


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
