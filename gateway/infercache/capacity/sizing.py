"""Changes the local cache's budget while it runs: on request, or by itself under `size: auto`."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from infercache.capacity.machine import Memory, read_memory
from infercache.config.caches import SMALLEST_LOCAL, LocalSettings
from infercache.config.units import format_size
from infercache.telemetry.logs import log
from infercache_backends.store import LocalCapacity

_GHOSTS = 32768
_GROWTH, _SHRINKAGE = 1.25, 0.8
_GHOST_HITS_TO_GROW = 0.02
"""The share of puts that must be for lately evicted keys before the cache grows."""
_SCARCE, _AMPLE = 0.1, 0.2
"""The shares of memory available below which the cache shrinks, and above which it may grow."""


class Ghosts:
    """A ghost list: remembers lately evicted keys, and counts those that are stored again."""

    def __init__(self) -> None:
        self.is_watching = False
        self.puts = self.ghost_hits = 0
        self._keys: OrderedDict[bytes, None] = OrderedDict()

    def watch(self, is_watching: bool) -> None:
        """Turns the ghost list on or off, and empties it."""
        self.is_watching = is_watching
        self._keys.clear()

    def stored(self, key: bytes) -> None:
        """Counts a put, and a ghost hit if its key was lately evicted."""
        self.puts += self.is_watching
        if key in self._keys:
            del self._keys[key]
            self.ghost_hits += 1

    def evicted(self, key: bytes, entries: int) -> None:
        """Remembers an evicted key. `entries` is how many the cache holds."""
        if not self.is_watching:
            return
        self._keys[key] = None
        # A key that was evicted longer ago would not have been saved by growth.
        while len(self._keys) > min(_GHOSTS, 2 * entries + 1):
            self._keys.popitem(last=False)


@dataclass
class Sizing:
    """Sets the local cache's budget, between what pins and reserves need and the machine has."""

    _local: LocalCapacity
    _settings: LocalSettings
    _ghosts: Ghosts
    _memory: Callable[[], Memory] = read_memory

    def __post_init__(self) -> None:
        self._ghosts.watch(self._settings.size == "auto")

    @property
    def is_auto(self) -> bool:
        return self._ghosts.is_watching

    def resize(self, size: int | None, committed: int) -> None:
        """Sets a fixed size, or `auto` if `size` is None.

        `committed` is the bytes that pins and reserves need. Raises ValueError if the size is
        impossible.
        """
        if self._local.pins_only:
            raise ValueError("this gateway has no local tier; add it with --tiers")
        if size is not None:
            if size < (least := max(SMALLEST_LOCAL, committed)):
                raise ValueError(
                    f"{format_size(size)} is too small; with the pins and reserves as they are, "
                    f"give at least {format_size(least)}"
                )
            if size > (limit := self._memory().limit):
                raise ValueError(
                    f"{format_size(size)} is larger than the memory of this machine or container, "
                    f"{format_size(limit)}"
                )
            self._set(size, "resize")
        self._ghosts.watch(size is None)

    def adjust(self, committed: int) -> None:
        """Under `auto`, shrinks the cache if memory is scarce, or grows it to gain hits."""
        if not self.is_auto:
            return
        limit, available = self._memory()
        size, floor = self._local.capacity, max(self._settings.min_size, committed)
        ceiling = int(limit * self._settings.max_memory_share)
        why = "outside the bounds of auto"
        if available < limit * _SCARCE:
            size, why = int(min(size, self._local.used) * _SHRINKAGE), "memory pressure"
        elif (
            self._ghosts.ghost_hits > self._ghosts.puts * _GHOST_HITS_TO_GROW
            and available > limit * _AMPLE
        ):
            size = min(int(size * _GROWTH), size + available // 2)
            why = "evicted answers were asked for again"
        self._set(max(floor, min(ceiling, size)), why)
        self._ghosts.puts = self._ghosts.ghost_hits = 0

    def _set(self, size: int, why: str) -> None:
        if size != self._local.capacity:
            log.info("local cache resized", size=format_size(size), why=why)
            self._local.capacity = size
