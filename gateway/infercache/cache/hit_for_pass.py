"""Remembers the keys whose last reply could not be shared, as Varnish's hit-for-pass does.

Calls with such a key would wait for each other's fills only to be sent upstream after all. So each
starts its own at once. The first reply that can be stored ends that.
"""

from collections.abc import Callable, Iterable
from typing import Final

_SECONDS: Final = 120.0
_MOST_KEYS: Final = 1 << 16


class HitForPass:
    """A bounded set of keys, each of which is forgotten after a while."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._until: dict[bytes, float] = {}

    def has(self, key: bytes) -> bool:
        return key in self._until and self._clock() < self._until[key]

    def add(self, keys: Iterable[bytes]) -> None:
        if len(self._until) >= _MOST_KEYS:
            self._until.clear()  # it costs each key one more wait
        self._until.update(dict.fromkeys(keys, self._clock() + _SECONDS))

    def remove(self, keys: Iterable[bytes]) -> None:
        for key in keys if self._until else ():
            self._until.pop(key, None)
