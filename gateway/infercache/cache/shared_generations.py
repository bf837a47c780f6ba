"""Keeps generations in step with Redis or the disk, so that purges reach replicas and outlast us.

The store is polled, because pub/sub loses messages without a word.
"""

import asyncio
import contextlib
import math
import struct
from collections.abc import Callable

from infercache.cache.generations import Generation, Generations
from infercache.cache.models import Models
from infercache.telemetry.logs import log
from infercache_backends.store import Records, StoreError

TABLE = "generations"
UNCONFIRMED_SECONDS = 30.0
POLL_SECONDS = 0.5
_RECORD = struct.Struct("<BQ16s")  # version, serial, token; then the store's incarnation
_VERSION = 1
_SEEN = "\0seen"
"""Suffix of a copy, under a later incarnation, by a gateway that knows the token to be current."""


def encode(generation: Generation, incarnation: bytes) -> bytes:
    return _RECORD.pack(_VERSION, generation.serial, generation.token) + incarnation


def decode(record: bytes) -> Generation | None:
    if len(record) < _RECORD.size or record[0] != _VERSION:
        return None
    _, serial, token = _RECORD.unpack_from(record)
    return Generation(token, serial, unsaved=False) if serial < 1 << 63 else None


class SharedGenerations:
    def __init__(
        self, generations: Generations, models: Models, records: Records, clock: Callable[[], float]
    ) -> None:
        self.problem = ""
        """Why the last attempt to get in step failed."""
        self._generations = generations
        self._models = models
        self._records = records
        self._clock = clock
        self._confirmed_at = clock()
        self._lock = asyncio.Lock()
        self._due = asyncio.Event()
        generations.shared, generations.on_unsaved = True, self._due.set

    @property
    def all_saved(self) -> bool:
        return not any(each.unsaved for each in self._generations.current.values())

    async def rotate_the_rest(self) -> None:
        """Retires the models that the store knows and we have not met. Raises StoreError."""
        names = (await self._records.read(TABLE)).keys() - self._generations.current.keys()
        if names:
            await self._records.erase(TABLE, names)

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), POLL_SECONDS)
            if await self.sync():
                await asyncio.sleep(POLL_SECONDS)

    async def sync(self) -> str:
        """Returns the problem, if there is one."""
        async with self._lock:
            self._due.clear()
            began = self._clock()
            try:
                incarnation = await self._records.incarnation(TABLE)
                await self._reconcile(incarnation)
                await self._save(incarnation)
            except StoreError as error:
                if not self.problem:
                    log.warning(
                        "generations not shared", tier=self._records.name, problem=str(error)
                    )
                self.problem = str(error)
            else:
                if self.problem:
                    log.info("generations shared again", tier=self._records.name)
                self.problem, self._confirmed_at = "", began
            # Another gateway may have purged meanwhile, so answers are trusted only while young.
            lapsed = self._clock() - self._confirmed_at >= UNCONFIRMED_SECONDS - 2 * POLL_SECONDS
            self._models.limit_age(UNCONFIRMED_SECONDS if lapsed else math.inf)
            return self.problem

    async def _reconcile(self, incarnation: bytes) -> None:
        ours = dict(self._generations.current)
        stored = await self._records.read(TABLE, [*ours, *(name + _SEEN for name in ours)])
        missing, seen = {}, {}
        for name, mine in ours.items():
            if self._generations.current.get(name) is not mine:
                continue  # rotated while we read
            if name in stored:
                self._settle(name, mine, stored[name], stored.get(name + _SEEN), incarnation)
                copy = encode(mine, incarnation)
                is_mine = stored[name][: _RECORD.size] == copy[: _RECORD.size]
                if is_mine and copy not in (stored[name], stored.get(name + _SEEN)):
                    seen[name + _SEEN] = copy
            elif not mine.unsaved:
                # Flushed or evicted. Not ours again: a purge may have been lost with it.
                missing[name] = self._replace(name)
                missing[name].provisional = True
            elif mine.provisional:
                missing[name] = mine
        if missing:
            wanted = {name: encode(mine, incarnation) for name, mine in missing.items()}
            for name, record in (await self._records.create(TABLE, wanted)).items():
                if self._generations.current.get(name) is missing[name]:
                    self._settle(name, missing[name], record, None, incarnation)
        if seen:
            await self._records.write(TABLE, seen)

    def _settle(
        self, name: str, mine: Generation, record: bytes, seen: bytes | None, incarnation: bytes
    ) -> None:
        theirs = decode(record)
        if theirs is None:
            self._replace(name)
        elif theirs.token == mine.token:
            mine.unsaved = mine.provisional = False
        elif mine.unsaved and not mine.provisional:
            # Ours goes on top: theirs may have been made, and filled, before our reason to rotate.
            mine.serial = max(mine.serial, theirs.serial + 1)
        elif (
            # With no history of our own, only a gateway that lived through a restart of the store
            # can tell us that no purge was lost in it.
            encode(theirs, incarnation) in (record, seen)
            if mine.provisional
            else theirs.serial > mine.serial
        ):
            self._generations.current[name] = theirs
            self._refresh(name, adopted=mine.provisional)
        else:
            self._replace(name, after=theirs.serial)

    async def _save(self, incarnation: bytes) -> None:
        current = self._generations.current.items()
        unsaved = {name: mine for name, mine in current if mine.unsaved and not mine.provisional}
        if not unsaved:
            return
        try:
            records = {name: encode(mine, incarnation) for name, mine in unsaved.items()}
            await self._records.write(TABLE, records)
        except StoreError:
            # A full Redis refuses writes but not deletions, and a missing token will do.
            await self._records.erase(TABLE, list(unsaved))
            raise
        for mine in unsaved.values():
            mine.unsaved = False

    def _replace(self, name: str, after: int = 0) -> Generation:
        generation = self._generations.rotate(name, after)
        self._refresh(name, adopted=False)
        return generation

    def _refresh(self, name: str, *, adopted: bool) -> None:
        if model := self._models.known.get(name):
            model.trust.inherited_before = self._clock() if adopted else 0.0
            self._models.update(model)
