"""The hash functions that keys are made with."""

import hashlib
from collections.abc import Callable
from typing import Any

import xxhash

Hash = Callable[[bytes | memoryview], bytes]


def _sha256(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


HASHES: dict[str, Hash] = {"xxh3": xxhash.xxh3_128_digest, "sha256": _sha256}
HASHERS: dict[Hash, Any] = {HASHES["xxh3"]: xxhash.xxh3_128, HASHES["sha256"]: hashlib.sha256}


def new_hasher(hash_bytes: Hash) -> Any:
    """Its `digest` is what `hash_bytes` would give for all that it got by `update`."""
    return HASHERS[hash_bytes]()


def length_prefixed(*parts: bytes | str) -> bytes:
    """Joins parts so that no two different lists give the same bytes."""
    encoded = (part.encode() if isinstance(part, str) else part for part in parts)
    return b"".join(len(part).to_bytes(8) + part for part in encoded)
