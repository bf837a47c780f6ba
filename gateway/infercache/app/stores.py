"""Builds the tiers that the settings ask for, and opens them. A failure here stops start-up."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from infercache.app.slow_stores import FACTORIES, SlowStore
from infercache.capacity.machine import read_memory
from infercache.coherence import generation_record, saved_catalogs
from infercache.config.caches import LocalSettings
from infercache.config.settings import Settings
from infercache.config.units import format_size
from infercache.errors import ConfigError
from infercache.telemetry.logs import log
from infercache.upstream.record import CatalogRecord
from infercache_backends import generations
from infercache_backends.disk.folder import InUseError
from infercache_backends.disk.sqlite_file import damage_error
from infercache_backends.disk.store import DiskStore
from infercache_backends.memory.contents import Contents
from infercache_backends.memory.store import MemoryStore, Turnover
from infercache_backends.store import Store, StoreError
from infercache_backends.tiers.recording import Recording
from infercache_backends.tiers.slow import SlowTier
from infercache_backends.tiers.stack import LOCAL, Tiers

_FLUSH_SECONDS = 10.0


class Stores:
    """The tiers of a lone process or a supervisor, and its stores of generations and records."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        turnover: Turnover,
        on_detach: Callable[[bytes], None],
        contents: Contents | None,
    ) -> None:
        names = settings.caches.tiers_in_use(settings.tiers)
        self.local = _new_memory_store(
            settings.caches.local, LOCAL in names, turnover, on_detach, contents
        )
        self._is_offline = settings.offline
        self._built: dict[str, SlowStore] = {}
        slow = []
        for name in filter(FACTORIES.__contains__, names):
            tier = getattr(settings.caches, name)
            built = self._built[name] = FACTORIES[name](tier, settings.offline)
            store = Recording(built.store) if settings.offline else built.store
            slow.append(SlowTier(store, tier.write_queue, clock, _log_breaker))
        slowest_first = list(reversed(self._built.values()))
        self.slowest = slowest_first[0] if slowest_first else None
        """The store that keeps the generations and the notes."""
        self.records = next((each.records for each in slowest_first if each.records), None)
        self.tiers = Tiers(self.local, slow)

    async def open(self, *, beside_a_gateway: bool = False) -> None:
        """Opens the slow stores, or raises ConfigError.

        With `beside_a_gateway`, a disk store that a running gateway holds is passed over.
        """
        for tier in self.tiers.slow:
            try:
                await tier.store.open()
                if self._is_offline and isinstance(disk := self._built[tier.name].store, DiskStore):
                    await _check_recorded(disk)
            except StoreError as error:
                if beside_a_gateway and isinstance(error, InUseError):
                    continue
                problem = self._built[tier.name].explain(str(error))
                raise ConfigError(f"caches.{tier.name}: {problem}") from None

    async def close(self) -> None:
        await close_tiers(self.tiers.slow)


def worker_tiers(
    settings: Settings,
    workers: int,
    clock: Callable[[], float],
    new_proxy: Callable[[str, int], Store],
) -> list[SlowTier]:
    """Builds a worker's slow tiers. It reaches servers itself, and the disk through a proxy."""
    tiers, names = [], settings.caches.tiers_in_use(settings.tiers)
    for name in filter(FACTORIES.__contains__, names):
        tier = getattr(settings.caches, name)
        store = FACTORIES[name](tier, settings.offline).store
        if isinstance(store, DiskStore):
            store = new_proxy(name, store.max_entry_size)
        elif settings.offline:
            store = Recording(store)
        tiers.append(SlowTier(store, tier.write_queue // workers, clock, _log_breaker))
    return tiers


async def close_tiers(tiers: Sequence[SlowTier]) -> None:
    """Closes the tiers' stores, once their queued writes are done or overdue."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_FLUSH_SECONDS):
            await asyncio.gather(*(tier.flush() for tier in tiers))
    for tier in tiers:
        await tier.close()


async def _check_recorded(disk: DiskStore) -> None:
    """Raises StoreError if a record that replay needs is unreadable, which SQLite cannot tell.

    The gateway would replace such a generation, and so retire the model's recorded answers.
    """
    for table, decode in (
        (generations.TABLE, generation_record.decode),
        (saved_catalogs.TABLE, CatalogRecord.decode),
    ):
        for name, value in (await disk.read(table)).items():
            if decode(value) is None:
                damage = f"{name!r} in its {table} is unreadable, or is from a later infercache"
                raise damage_error(disk.records_path, damage)


def _log_breaker(tier: str, what: str, problem: str) -> None:
    """Logs that a tier's reads or writes have begun to fail, or have recovered."""
    if problem:
        log.warning("store failing", tier=tier, breaker=what, problem=problem)
    else:
        log.info("store recovered", tier=tier, breaker=what)


def _new_memory_store(
    local: LocalSettings,
    in_use: bool,
    turnover: Turnover,
    on_detach: Callable[[bytes], None],
    contents: Contents | None,
) -> MemoryStore:
    """Builds the local tier, which holds only pins unless it is `in_use`."""
    setting, size = ("min_size", local.min_size) if local.size == "auto" else ("size", local.size)
    if in_use and size > (limit := read_memory().limit):
        raise ConfigError(
            f"caches.local.{setting}: {format_size(size)} is larger than the memory of this "
            f"machine or container, {format_size(limit)}; give about half of that, or less"
        )
    return MemoryStore(
        size,
        local.max_entry_share,
        max_pin_share=local.max_pin_share,
        pins_only=not in_use,
        turnover=turnover,
        on_detach=on_detach,
        contents=contents,
    )
