"""What every store holds."""

from dataclasses import dataclass


@dataclass(slots=True)
class Entry:
    """One stored answer. Times are Unix seconds, so moving between stores never restarts them."""

    key: bytes
    group: str
    """What the entry is counted and swept under: the gateway uses the model's name."""
    generation: bytes
    """Entries of a group's earlier generations are dead, and wait only to be swept."""
    body: bytes
    created: float
    fresh_until: float
    keep_until: float
    """When the store may no longer return it; at or after `fresh_until`, and possibly infinite."""
    cost: float
    """Seconds that computing it again would take."""
    attached: int = 0
    """Bytes that are held elsewhere in memory for as long as this is. They are never stored."""
