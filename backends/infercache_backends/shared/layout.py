"""Where things lie in the shared file. It never outlives its gateway, so it has no version.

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
"""Goes up as the writer begins a change and as it ends one, so it is odd in between."""
BUCKET_COUNT: Final = 2 * WORD
BUCKET_MASK: Final = 3 * WORD
EXTENTS: Final = 4 * WORD
"""For each region, the most bytes that it has held."""
BUCKETS: Final = EXTENTS + REGIONS * WORD

# Offsets in a cell. It starts with the address of the next cell in its bucket.
TAG: Final = WORD
"""The key's hash, above the slot of the entry's row."""
USES: Final = 2 * WORD
CHECKSUM: Final = USES + 2
FIELDS: Final = CHECKSUM + 8
"""From here on a cell never changes, and is covered by the checksum."""
HEADER: Final = struct.Struct("=HI4d")
"""The sizes of the key and the body; created, fresh_until, keep_until and cost."""
KEY: Final = FIELDS + 38
"""The body follows it."""

SLOT_BITS: Final = 31
IN_SLOT: Final = (1 << SLOT_BITS) - 1
_IN_HASH: Final = (1 << 30) - 1


def hash_of(key: bytes) -> i64:
    """The same in every process, which Python's own is not."""
    hashed: i64 = xxh32_intdigest(key)
    return hashed & _IN_HASH


def bucket_of(hashed: i64, count: i64, mask: i64) -> i64:
    """Its address. One that does not exist yet is part of the one that it will be split from."""
    bucket = hashed & mask
    return BUCKETS + WORD * (bucket if bucket < count else bucket & mask >> 1)


def checksum_of(fields_and_key: bytes, body: bytes) -> bytes:
    return xxh3_64_digest(fields_and_key + xxh3_64_digest(body))
