"""The hash functions that keys are made with."""

import hashlib
from collections.abc import Callable
from typing import Any, Final

import xxhash
from blake3 import blake3

Hash = Callable[[bytes | memoryview], bytes]

DIGEST_BYTES: Final = 16
"""How much of its hash a key begins with. The hashes of its parts are never cut short."""
PADDED_BELOW: Final = 32 << 10
_CHUNK: Final = 1024
_FOUR_CHUNKS: Final = 4 * _CHUNK
_PADDING: Final = b"\x80" + bytes(_FOUR_CHUNKS)
_FOR_PADDED_INPUT: Final = b"infercache: BLAKE3, padded input"
"""A key, which is no secret. It keeps a padded input's digest apart from every plain one's."""


def _blake3(data: bytes | memoryview) -> bytes:
    """Hashes with BLAKE3, after padding the sizes at which that is quicker.

    BLAKE3 hashes four chunks at once in the time that it takes for one, but fewer than four in
    turn. So 3 KB, the size of many embeddings, would take longer than 4 KB.
    """
    size = len(data)
    ragged = size % _FOUR_CHUNKS
    if ragged < 2 * _CHUNK or size >= PADDED_BELOW:
        digest: bytes = blake3(data).digest()
    else:
        padded = b"".join((data, _PADDING[: _FOUR_CHUNKS - ragged]))
        digest = blake3(padded, key=_FOR_PADDED_INPUT).digest()
    return digest


def _sha256(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


HASHES: dict[str, Hash] = {"blake3": _blake3, "sha256": _sha256, "xxh3": xxhash.xxh3_128_digest}
"""By their names in `key_hash`. A caller can craft collisions of xxh3, but not of the others."""
HASHERS: dict[Hash, Any] = {
    _blake3: blake3,
    _sha256: hashlib.sha256,
    HASHES["xxh3"]: xxhash.xxh3_128,
}


def new_hasher(hash_bytes: Hash) -> Any:
    """Returns an incremental hasher, whose digests are `hash_bytes`'s from `PADDED_BELOW` up."""
    return HASHERS[hash_bytes]()


def length_prefixed(*parts: bytes | str) -> bytes:
    """Joins parts so that no two different lists give the same bytes."""
    encoded = [part.encode() if isinstance(part, str) else part for part in parts]
    return b"".join([len(part).to_bytes(8) + part for part in encoded])
