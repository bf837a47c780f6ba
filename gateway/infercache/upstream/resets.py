"""Finds reloads in one replica's statistics, which are the only sign that Triton gives of one."""

from collections import deque
from collections.abc import Collection, Mapping
from typing import NamedTuple

ModelVersion = tuple[str, str]

_FLAPS_TO_DISTRUST = 5
_FLAP_WINDOW_POLLS = 60


class Reading(NamedTuple):
    """The count and the total time of one version's successful inferences since it was loaded."""

    successes: int
    ns: int

    def follows(self, earlier: "Reading") -> bool:
        """Whether this reading has more successes than `earlier`, with no sign of a reset."""
        return self.successes > earlier.successes and self.ns >= earlier.ns


class ResetDetector:
    """Detects a reload as a count of successes that is lower than it must be."""

    def __init__(self) -> None:
        self.floors: dict[ModelVersion, int] = {}
        """The least that each version's count must be at the next poll."""
        self.last: dict[ModelVersion, Reading] = {}
        self._silent: set[ModelVersion] = set()
        """The versions whose backends may keep no count, so that a zero is no sign of a reload."""
        self._before_drop: dict[ModelVersion, Reading] = {}
        self._flaps: dict[ModelVersion, deque[int]] = {}
        self._polls = 0

    @property
    def flapping(self) -> bool:
        """Whether readings come from several servers in turn, as behind a per-call balancer."""
        return any(
            len(flaps) == _FLAPS_TO_DISTRUST and self._polls - flaps[0] <= _FLAP_WINDOW_POLLS
            for flaps in self._flaps.values()
        )

    def forget(self, models: Collection[str]) -> None:
        """Drops the expected counts of models whose reload is already known."""
        self.floors = {key: floor for key, floor in self.floors.items() if key[0] not in models}

    def observe(
        self,
        readings: Mapping[ModelVersion, Reading],
        answered: Mapping[ModelVersion, int],
        custom: Collection[str] = (),
    ) -> set[str]:
        """Takes a poll's readings, and returns the models reloaded or unloaded since the last.

        `answered` counts the OK replies to calls that began and ended between the two polls.
        Triton counts a call just after replying, so they are held against the next poll, not this.
        `custom` are the models whose backends are not known to count.
        """
        self._polls += 1
        reset = {name for name, _ in self.floors.keys() - readings.keys()}
        floors = {}
        for key, reading in readings.items():
            floor = self.floors.get(key, 0)
            dropped = reading.successes < floor
            if dropped:
                reset.add(key[0])
            last = self.last.get(key)
            if reading.successes:
                self._silent.discard(key)
            elif not (last and last.successes) and (dropped or key[0] in custom):
                self._silent.add(key)
            expected = 0 if dropped or key in self._silent else floor + answered.get(key, 0)
            floors[key] = max(reading.successes, expected)
            self._look_for_flap(key, reading, dropped)
        self.floors, self.last = floors, dict(readings)
        self._silent &= readings.keys()
        for key in self._flaps.keys() - readings.keys():
            del self._flaps[key]
        for key in self._before_drop.keys() - readings.keys():
            del self._before_drop[key]
        return reset

    def _look_for_flap(self, key: ModelVersion, reading: Reading, dropped: bool) -> None:
        """Records a flap if the reading looks like another server's, and not like a reload.

        A reload seldom drops to anything but zero, and never returns to its old reading.
        """
        returned = reading.successes > 0 and self._before_drop.get(key) == reading
        if returned:
            del self._before_drop[key]
        elif dropped and key in self.last:
            self._before_drop[key] = self.last[key]
        if returned or (dropped and reading.successes > 0):
            self._flaps.setdefault(key, deque(maxlen=_FLAPS_TO_DISTRUST)).append(self._polls)
