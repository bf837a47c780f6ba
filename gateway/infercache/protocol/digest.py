"""The hash functions that keys are made with."""

import hashlib
from collections.abc import Callable
from typing import Any, Final

import xxhash
from blake3 import blake3

Hash = Callable[[bytes | memoryview], bytes]

DIGEST_BYTES: Final = 16
"""How much of its hash a key begins with. The hashes of its parts are never cut short."""


def _blake3(data: bytes | memoryview) -> bytes:
    digest: bytes = blake3(data).digest()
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
    """Returns an incremental hasher that gives the same digests as `hash_bytes`."""
    return HASHERS[hash_bytes]()


def length_prefixed(*parts: bytes | str) -> bytes:
    """Joins parts so that no two different lists give the same bytes."""
    encoded = [part.encode() if isinstance(part, str) else part for part in parts]
    return b"".join([len(part).to_bytes(8) + part for part in encoded])
