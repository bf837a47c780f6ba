"""The fields of an entry's row. The number of its row is its slot, by which all parts name it.

When an entry goes, the next to come takes its slot, or else the last row does, and each part's
`moved` mends what pointed there. So a slot is good only until the next removal.
"""

from typing import Final

from infercache_backends.memory.table import Table

NONE: Final = -1
"""No slot, or no place."""

# Integers.
WEIGHT: Final = 0
"""What the entry counts for against the budget."""
ATTACHED: Final = 1
COHORT: Final = 2
OLDER: Final = 3
NEWER: Final = 4
PLACE_BY_PRIORITY: Final = 5
PLACE_BY_EXPIRY: Final = 6
SLAB: Final = 7
CELL: Final = 8
# These are only in the rows of private contents.
HASH: Final = 9
NEXT_IN_BUCKET: Final = 10
KEY_SIZE: Final = 11
BODY_SIZE: Final = 12

# Floats.
FREQUENCY: Final = 0
WORTH: Final = 1
PRIORITY: Final = 2
# Likewise.
CREATED: Final = 3
FRESH_UNTIL: Final = 4
KEEP_UNTIL: Final = 5
COST: Final = 6

LARGEST_INT: Final = (1 << 31) - 1
ENTRY_OVERHEAD: Final = 160
"""Resident bytes of an entry beside its key and body; see `loadtest.benchmarks.footprint`."""


def new_rows() -> Table:
    return Table(BODY_SIZE + 1, COST + 1)
