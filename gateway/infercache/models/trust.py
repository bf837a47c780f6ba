"""What verification has found out about one model."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from infercache.telemetry.outcomes import Reason

if TYPE_CHECKING:
    from infercache.cache.query import Query
    from infercache_backends.entry import Entry

_CHANGES_TOO_MANY = 3
_CHANGE_WINDOW_SECONDS = 600.0


@dataclass(slots=True)
class Trust:
    suspension: Reason | None = None
    suspended_at: float = 0.0
    sample: "tuple[Query, Entry] | None" = None
    """The hit to verify next; or, while replicas differ, the one that showed it."""
    sampled_at: float = 0.0
    checked_at: float = 0.0
    checked_key: bytes = b""
    checking: "asyncio.Task[None] | None" = None
    inherited_before: float = 0.0
    """Stored answers older than this are from before our time, and unchecked."""
    inheritance_refused: bool = False
    """They cannot be checked, because the model's answers vary."""
    rows_depend: bool = False
    last_batch: "Query | None" = None
    changes: deque[float] = field(default_factory=lambda: deque(maxlen=_CHANGES_TOO_MANY))

    def inherit(self, before: float) -> None:
        self.inherited_before, self.inheritance_refused = before, False

    def prefers(self, key: bytes, entry: "Entry", *, over: "tuple[Query, Entry]") -> bool:
        """Whether this hit is a better sample than the one that is held: as a rule, the older.

        But one request may be refused now, or get the same answer from any weights. An answer that
        is older than the last check is as good a witness as the one checked, so they take turns.
        """
        held_key, held = over[0].key, over[1]
        if held_key == self.checked_key != key and entry.created <= self.checked_at:
            return True
        if key == self.checked_key != held_key and held.created <= self.checked_at:
            return False
        return entry.created < held.created

    def note_change(self, now: float) -> bool:
        """True if the model changes too often to be worth caching."""
        self.changes.append(now)
        return (
            len(self.changes) == _CHANGES_TOO_MANY
            and now - self.changes[0] <= _CHANGE_WINDOW_SECONDS
        )

    def pardon(self, *, purged: bool) -> None:
        """A reload may cure a random model. Replicas that differ must be seen to agree."""
        self.changes.clear()
        self.rows_depend, self.last_batch = False, None
        if purged or self.suspension is Reason.NONDETERMINISTIC:
            self.suspension = None
