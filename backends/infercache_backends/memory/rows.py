"""The fields of an entry's row. The number of its row is its slot, by which all parts name it.

When an entry goes, the next to come takes its slot, or else the last row does, and each part's
`moved` mends what pointed there. So a slot is good only until the next removal.
"""

from typing import Final

from mypy_extensions import i64

from infercache_backends.memory.table import Table

NONE: Final = -1
"""No slot, or no place."""

# Integers.
HASH: Final = 0
NEXT_IN_BUCKET: Final = 1
SLAB: Final = 2
CELL: Final = 3
KEY_SIZE: Final = 4
BODY_SIZE: Final = 5
ATTACHED: Final = 6
COHORT: Final = 7
OLDER: Final = 8
NEWER: Final = 9
PLACE_BY_PRIORITY: Final = 10
PLACE_BY_EXPIRY: Final = 11

# Floats.
CREATED: Final = 0
FRESH_UNTIL: Final = 1
KEEP_UNTIL: Final = 2
COST: Final = 3
FREQUENCY: Final = 4
WORTH: Final = 5
PRIORITY: Final = 6

LARGEST_INT: Final = (1 << 31) - 1
ENTRY_OVERHEAD: Final = 160
"""Resident bytes an entry takes beside its key and body; `loadtest.footprint` measures it."""


def new_rows() -> Table:
    return Table(PLACE_BY_EXPIRY + 1, PRIORITY + 1)


def weight_at(rows: Table, slot: i64) -> int:
    """What the entry in a slot counts for against the budget."""
    size = rows.get(slot, KEY_SIZE) + rows.get(slot, BODY_SIZE) + rows.get(slot, ATTACHED)
    return size + ENTRY_OVERHEAD
