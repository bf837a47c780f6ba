"""Names the fields of a slot: the item of a `Table` that holds one entry's numbers.

All parts of the store refer to an entry by the index of its slot.

When an entry is removed, the next entry to arrive takes its slot, or else the last slot moves there
and each part's `moved` updates its references. So an index is valid only until the next removal.
"""

from typing import Final

from infercache_backends.memory.table import Table

NONE: Final = -1
"""Stands for no slot, or for no place in a heap."""

# Integers.
WEIGHT: Final = 0
"""The bytes that the entry counts for against the budget."""
ATTACHED: Final = 1
COHORT: Final = 2
OLDER: Final = 3
"""With NEWER, the entry's neighbours in its cohort's linked list."""
NEWER: Final = 4
PLACE_BY_PRIORITY: Final = 5
"""With PLACE_BY_EXPIRY, the entry's index in each of the two heaps."""
PLACE_BY_EXPIRY: Final = 6
SLAB: Final = 7
CELL: Final = 8
# Only private contents have these integers.
HASH: Final = 9
NEXT_IN_BUCKET: Final = 10
KEY_SIZE: Final = 11
BODY_SIZE: Final = 12

# Floats.
FREQUENCY: Final = 0
WORTH: Final = 1
"""The entry's cost divided by its size."""
PRIORITY: Final = 2
# Only private contents have these floats.
CREATED: Final = 3
FRESH_UNTIL: Final = 4
KEEP_UNTIL: Final = 5
COST: Final = 6

LARGEST_INT: Final = (1 << 31) - 1
ENTRY_OVERHEAD: Final = 160
"""The resident bytes that an entry takes beside its key and body.

`loadtest.benchmarks.footprint` measures the figure.
"""


def new_slots() -> Table:
    """Returns an empty table with all the fields, as private contents need."""
    return Table(BODY_SIZE + 1, COST + 1)
