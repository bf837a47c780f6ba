"""Tells the headers and fields that have a new value on every call from those that repeat."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

_VALUES: Final = 8192
_NAMES: Final = 1024
_NEW_PER_REPEAT: Final = 10
"""A retry repeats even a request id, so a few repeats are allowed."""
_HALVE_AT: Final = 256


class Novelty:
    """Remembers recent values as hashes, since they may be large or secret."""

    def __init__(self) -> None:
        self._uses: Callable[[int], list[int]] = lru_cache(_VALUES)(lambda _: [0])
        """Gives the count of a value's uses, in a list so that it can be raised."""
        self._tallies: Callable[[int], list[int]] = lru_cache(_NAMES)(lambda _: [0, 0])
        """For each model and name, how many values were new, and how many were repeats."""

    def is_always_new(self, model: str, name: object, value: object) -> bool:
        """Notes a value. Returns whether it is new, as nearly all under that name have been."""
        uses, tally = self._uses(hash((model, name, value))), self._tallies(hash((model, name)))
        is_repeat = uses[0] > 0
        uses[0] += 1
        tally[is_repeat] += 1
        if tally[is_repeat] == _HALVE_AT:
            tally[:] = [each // 2 for each in tally]
        return not is_repeat and tally[0] > _NEW_PER_REPEAT * tally[1]
