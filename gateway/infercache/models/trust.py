"""How far a model's stored answers are believed, and what changes that."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

from infercache.protocol.outcome import Reason

_MOST_CONFIRMED: Final = 1024
_CHANGES_TOO_MANY: Final = 3
_CHANGE_WINDOW_SECONDS: Final = 600.0


class Standing(Enum):
    """What verification has made of a model so far."""

    TRUSTED = auto()
    INHERITED = auto()  # answers stored before this gateway joined wait for one to be checked
    UNCHECKABLE = auto()  # they cannot be, as its answers vary, and so are never served
    NONDETERMINISTIC = auto()  # bypassed
    REPLICAS_DIFFER = auto()  # bypassed


class Event(Enum):
    """What can move a model to another standing."""

    ADOPTED = auto()  # it took up the generation that a store held
    CONFIRMED = auto()  # a check, or the statistics, vouch for the inherited answers
    CHECK_FAILED = auto()  # the answers vary, but its rule wants it cached regardless
    RETIRED = auto()  # it has a new generation
    RELOADED = auto()  # and new weights, which may cure a random model
    CLEARED = auto()  # a purge, the cool-off's end, or its replicas were seen to agree
    VARIED = auto()
    DIVERGED = auto()


_INHERITING: Final = (Standing.INHERITED, Standing.UNCHECKABLE)
# For each event: the standings that it moves a model from, and the one that it moves it to.
_TRANSITIONS: Final = {
    Event.ADOPTED: ((Standing.TRUSTED, *_INHERITING), Standing.INHERITED),
    Event.CONFIRMED: (_INHERITING, Standing.TRUSTED),
    Event.CHECK_FAILED: ((Standing.INHERITED,), Standing.UNCHECKABLE),
    Event.RETIRED: (_INHERITING, Standing.TRUSTED),
    Event.RELOADED: ((*_INHERITING, Standing.NONDETERMINISTIC), Standing.TRUSTED),
    Event.CLEARED: (tuple(Standing), Standing.TRUSTED),
    Event.VARIED: (tuple(Standing), Standing.NONDETERMINISTIC),
    Event.DIVERGED: (tuple(Standing), Standing.REPLICAS_DIFFER),
}
_SUSPENSIONS: Final = {
    Standing.NONDETERMINISTIC: Reason.NONDETERMINISTIC,
    Standing.REPLICAS_DIFFER: Reason.REPLICAS_DIFFER,
}


@dataclass(slots=True)
class Trust:
    """One model's standing, and when it is next verified."""

    standing: Standing = Standing.TRUSTED
    since: float = 0.0
    """When it adopted the stored answers, or was last found fit to be bypassed."""
    verify_at: float = 0.0
    """The first hit from then on sets off a verification."""
    doubted_at: float = 0.0
    """Unless zero, the upstream may have changed then, so older hits wait for a verification."""
    confirmed: frozenset[str] = frozenset()
    """The models behind this name that have been verified since, and so no longer wait."""
    rows_depend: bool = False
    varying_tenant: bytes = b""
    """The tag of the one tenant whose answers vary. If a second's do, the model is suspended."""
    varying_since: float = 0.0
    varying_fields: tuple[str, ...] = ()
    """The paths of the JSON fields in which verification last found two answers to differ."""
    _changes: deque[tuple[float, bytes]] = field(
        default_factory=lambda: deque(maxlen=_CHANGES_TOO_MANY)
    )

    @property
    def suspension(self) -> Reason | None:
        """The reason for which verification has the model bypassed, or None."""
        return _SUSPENSIONS.get(self.standing)

    def note(self, event: Event, now: float) -> None:
        """Moves the model to the standing that an event leads to."""
        sources, target = _TRANSITIONS[event]
        if self.standing in sources:
            self.standing = target
            self.since = self.since if target is Standing.UNCHECKABLE else now
        if event in (Event.RETIRED, Event.RELOADED, Event.CLEARED):
            self.doubted_at = 0.0
        if event in (Event.RELOADED, Event.CLEARED):
            self._changes.clear()
            self.rows_depend, self.varying_tenant = False, b""

    def doubt(self, now: float) -> None:
        """Notes that the upstream may have changed just now."""
        self.doubted_at, self.confirmed = now, frozenset()

    def doubts(self, created: float, model_behind: str) -> bool:
        """Whether an answer of that time must wait for a verification."""
        return created < self.doubted_at and model_behind not in self.confirmed

    def confirm(self, model_behind: str) -> None:
        """Ends the doubt about one of the models behind this name, or with "" about them all."""
        if not model_behind:
            self.doubted_at = 0.0
        kept = self.confirmed if len(self.confirmed) < _MOST_CONFIRMED else frozenset()
        self.confirmed = kept | {model_behind}

    def is_inherited(self, created: float) -> bool:
        """Whether an answer of that time predates this gateway's start, and is still unchecked."""
        return self.standing in _INHERITING and created < self.since

    def note_change(self, tenant: bytes, now: float) -> set[bytes]:
        """Notes that verification found one of this tenant's answers changed.

        If answers change too often to be new weights, returns the tenants whose did.
        """
        self._changes.append((now, tenant))
        is_full = len(self._changes) == _CHANGES_TOO_MANY
        if is_full and now - self._changes[0][0] <= _CHANGE_WINDOW_SECONDS:
            return {each for _, each in self._changes}
        return set()
