"""Defines the layout of the shared file. The file never outlives its gateway, so has no version.

The file is sparse, and cut into regions so far apart that none can grow into the next. Region 0
holds the words below and then the buckets of a hash table. Each other region holds cells of one
size, with no gap among them, so there is no fragmentation. An address is an offset in the file.
"""

import struct
from typing import Final

from mypy_extensions import i64
from xxhash import xxh3_64_digest, xxh32_intdigest

REGION_BITS: Final = 38
IN_REGION: Final = (1 << REGION_BITS) - 1
REGIONS: Final = 1024
FILE_BYTES: Final = REGIONS << REGION_BITS
WORD: Final = 8
NOWHERE: Final = 0
"""The address that ends a chain."""

# Addresses in region 0.
CHANGES: Final = 1 * WORD
"""A sequence lock: the writer increments it before and after a change, so it is odd during one."""
BUCKET_COUNT: Final = 2 * WORD
BUCKET_MASK: Final = 3 * WORD
EXTENTS: Final = 4 * WORD
"""For each region, the most bytes that it has held."""
BUCKETS: Final = EXTENTS + REGIONS * WORD

# Offsets in a cell. It starts with the address of the next cell in its bucket.
TAG: Final = WORD
"""The key's hash in the high bits, and the entry's slot in the low SLOT_BITS."""
USES: Final = 2 * WORD
CHECKSUM: Final = USES + 2
FIELDS: Final = CHECKSUM + 8
"""The start of the part of a cell that never changes, and that the checksum covers."""
HEADER: Final = struct.Struct("=HI4d")
"""The sizes of the key and the body; created, fresh_until, keep_until and cost."""
KEY: Final = FIELDS + 38
"""The start of the key, which the body follows."""

SLOT_BITS: Final = 31
IN_SLOT: Final = (1 << SLOT_BITS) - 1
_IN_HASH: Final = (1 << 30) - 1


def hash_of(key: bytes) -> i64:
    """Hashes a key to the same value in every process, which Python's own `hash` does not."""
    hashed: i64 = xxh32_intdigest(key)
    return hashed & _IN_HASH


def bucket_of(hashed: i64, count: i64, mask: i64) -> i64:
    """Returns the address of a hash's bucket.

    If that bucket does not exist yet, the hash is in the bucket that it will be split from.
    """
    bucket = hashed & mask
    return BUCKETS + WORD * (bucket if bucket < count else bucket & mask >> 1)


def checksum_of(fields_and_key: bytes, body: bytes) -> bytes:
    return xxh3_64_digest(fields_and_key + xxh3_64_digest(body))
