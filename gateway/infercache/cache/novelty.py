"""Tells the headers and fields that have a new value on every call from those that repeat."""

from typing import Final

from cachetools import LRUCache

_VALUES: Final = 8192
_NAMES: Final = 1024
_NEW_PER_REPEAT: Final = 10
"""A retry repeats even a request id, so a few repeats are allowed."""
_HALVE_AT: Final = 256


class Novelty:
    """Remembers recent values as hashes, since they may be large or secret."""

    def __init__(self) -> None:
        self._values: LRUCache[int, bool] = LRUCache(_VALUES)
        self._tallies: LRUCache[int, list[int]] = LRUCache(_NAMES)
        """For each model and name, how many values were new, and how many were repeats."""

    def is_always_new(self, model: str, name: object, value: object) -> bool:
        """Notes a value. Returns whether it is new, as nearly all under that name have been."""
        where, what = hash((model, name)), hash((model, name, value))
        is_repeat = what in self._values
        self._values[what] = True
        tally = self._tallies.setdefault(where, [0, 0])
        tally[is_repeat] += 1
        if tally[is_repeat] == _HALVE_AT:
            tally[:] = [each // 2 for each in tally]
        return not is_repeat and tally[0] > _NEW_PER_REPEAT * tally[1]
