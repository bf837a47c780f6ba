"""Changes the local cache's budget while it runs: on request, or by itself under `size: auto`."""

from collections import OrderedDict
from collections.abc import Callable

from infercache.capacity.machine import Memory, read_memory
from infercache.config.caches import SMALLEST_LOCAL, LocalSettings
from infercache.config.units import format_size
from infercache.telemetry.logs import log
from infercache_backends.memory.store import MemoryStore

_GHOSTS = 32768
_GROWTH, _SHRINKAGE = 1.25, 0.8
_REGRET_TO_GROW = 0.02
"""The share of stored answers that had been evicted shortly before."""
_SCARCE, _AMPLE = 0.1, 0.2
"""Shares of the memory limit that are still available."""


class Sizing:
    def __init__(
        self,
        local: MemoryStore,
        settings: LocalSettings,
        memory: Callable[[], Memory] = read_memory,
    ) -> None:
        self._local = local
        self._settings = settings
        self._memory = memory
        self._ghosts: OrderedDict[bytes, None] = OrderedDict()
        self._puts = self._regrets = 0
        self._set_auto(settings.size == "auto")

    def resize(self, size: int | None, committed: int) -> None:
        """None is `auto`. Raises ValueError. `committed` is what pins and reserves need."""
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
        self._set_auto(size is None)

    def adjust(self, committed: int) -> None:
        if not self.is_auto:
            return
        limit, available = self._memory()
        size, floor = self._local.capacity, max(self._settings.min_size, committed)
        ceiling = int(limit * self._settings.max_memory_share)
        why = "outside the bounds of auto"
        if available < limit * _SCARCE:
            size, why = int(min(size, self._local.used) * _SHRINKAGE), "memory pressure"
        elif self._regrets > self._puts * _REGRET_TO_GROW and available > limit * _AMPLE:
            size = min(int(size * _GROWTH), size + available // 2)
            why = "evicted answers were asked for again"
        self._set(max(floor, min(ceiling, size)), why)
        self._puts = self._regrets = 0

    def _set(self, size: int, why: str) -> None:
        if size != self._local.capacity:
            log.info("local cache resized", size=format_size(size), why=why)
            self._local.capacity = size

    def _set_auto(self, is_auto: bool) -> None:
        self.is_auto = is_auto
        self._ghosts.clear()
        self._local.on_put = self._note_put if is_auto else None
        self._local.on_evict = self._note_eviction if is_auto else None

    def _note_put(self, key: bytes) -> None:
        self._puts += 1
        if key in self._ghosts:
            del self._ghosts[key]
            self._regrets += 1

    def _note_eviction(self, key: bytes) -> None:
        self._ghosts[key] = None
        # A key that was evicted longer ago would not have been saved by growth.
        while len(self._ghosts) > min(_GHOSTS, 2 * len(self._local) + 1):
            self._ghosts.popitem(last=False)
