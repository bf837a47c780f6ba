"""What one group may take of the memory store, and what others may not take from it."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True, slots=True)
class Quota:
    max_entries: float = inf
    max_size: float = inf
    reserve: int = 0
    """Other groups may borrow it while it is unused, but cannot evict the group below it."""
    keep: bool = False
    """When full it refuses. It borrows no reserve, and evicts others only to fill its own."""
