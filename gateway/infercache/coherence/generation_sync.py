"""Keeps generations in step with Redis or the disk, so that purges reach replicas and outlast us.

The store is polled, because pub/sub loses messages without a word.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from infercache.coherence.generation_record import decode, encode
from infercache.coherence.generations import Generation, Generations, Sighting, State
from infercache.models.table import ModelTable
from infercache.models.trust import Event
from infercache.protocol.bans import merged
from infercache.telemetry.logs import log
from infercache_backends.store import GenerationStore, StoreError

UNCONFIRMED_SECONDS = 30.0
POLL_SECONDS = 0.5
_LAPSE_SECONDS = UNCONFIRMED_SECONDS - 2 * POLL_SECONDS
_SEEN = "\0seen"
"""Suffix of a copy, under a later incarnation, by a gateway that knows the token to be current."""


def _record_names(models: Iterable[str]) -> list[str]:
    """Lists the names of these models' records, and of the copies that vouch for them."""
    return [model + suffix for model in models for suffix in ("", _SEEN)]


def _is_vouched_for(generation: Generation, copies: Sequence[bytes], incarnation: bytes) -> bool:
    """Whether a generation was written or confirmed since the store last restarted.

    Only a gateway that lived through a restart of the store can say that no purge was lost.

    Where the reader or the writer cannot tell incarnations apart, the record has to be believed.
    """
    if not incarnation or encode(generation, b"") in copies:
        return True
    return encode(generation, incarnation) in copies


class GenerationSync:
    """Settles each of this gateway's generations against the one that the store holds."""

    def __init__(
        self,
        generations: Generations,
        models: ModelTable,
        store: GenerationStore,
        clock: Callable[[], float],
    ) -> None:
        self.problem = ""
        """Why the last attempt to get in step failed."""
        self._generations = generations
        self._models = models
        self._store = store
        self._clock = clock
        self._confirmed_at = clock()
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        """Syncs at every poll, and at once after a rotation, until cancelled."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._generations.rotated.wait()
            if await self.sync():
                await asyncio.sleep(POLL_SECONDS)

    async def sync(self) -> str:
        """Exchanges generations with the store once. Returns the problem, or "" on success."""
        async with self._lock:
            self._generations.rotated.clear()
            began = self._clock()
            # A store that hangs must not put off the limit on age.
            patience = max(POLL_SECONDS, self._confirmed_at + _LAPSE_SECONDS - began)
            alarm = asyncio.get_running_loop().call_later(
                patience, self._models.limit_age, UNCONFIRMED_SECONDS
            )
            try:
                is_conclusive = await self._reconcile()
            except StoreError as error:
                self._note_failure(str(error))
            else:
                if self.problem:
                    log.info("generations shared again", tier=self._store.name)
                self.problem = ""
                self._confirmed_at = began if is_conclusive else self._confirmed_at
            finally:
                alarm.cancel()
            # Another gateway may have purged meanwhile, so answers are trusted only while young.
            lapsed = self._clock() - self._confirmed_at >= _LAPSE_SECONDS
            self._models.limit_age(UNCONFIRMED_SECONDS if lapsed else math.inf)
            return self.problem

    async def erase_unused(self) -> None:
        """Clears away the records of models that vanished while no gateway was watching."""
        with contextlib.suppress(StoreError):  # `sync` reports what is wrong
            await self._store.erase_unused(_record_names(self._generations.current), self._clock())

    def _note_failure(self, problem: str) -> None:
        """Notes that the store is out of reach, so that a purge elsewhere may go unheard."""
        if not self.problem:
            log.warning("generations not shared", tier=self._store.name, problem=problem)
        self.problem = problem
        for mine in self._generations.current.values():
            mine.note(Sighting.OVERTAKEN)

    async def _reconcile(self) -> bool:
        """Reads the store's generations, settles ours against them, and writes what it lacks.

        Returns whether the reading would have shown any purge.
        """
        await self._erase_vanished()
        ours = dict(self._generations.current)
        stored, incomplete, is_conclusive = await self._store.read(_record_names(ours))
        # Asked second, or records read just after a restart would pass as from before it.
        # A recording is believed wherever it has been copied to.
        incarnation = b"" if self._models.settings.offline else await self._store.incarnation()
        missing, seen, repairs = {}, {}, {}
        for name, mine in ours.items():
            if self._generations.current.get(name) is not mine:
                continue  # rotated while we read
            if name in stored:
                copies = stored[name], stored.get(name + _SEEN, b"")
                is_doubtful = name in incomplete or not is_conclusive
                self._settle(name, mine, copies, incarnation, is_doubtful)
                is_mine = stored[name].startswith(encode(mine, b""))
                if is_mine and not _is_vouched_for(mine, copies, incarnation):
                    seen[name + _SEEN] = encode(mine, incarnation)
                if is_mine and name in incomplete:
                    repairs[name] = stored[name]
            elif mine.state is State.SHARED:
                # Flushed or evicted. Not ours again: a purge may have been lost with it.
                missing[name] = self._replace(name, state=State.PROVISIONAL)
            elif mine.is_provisional:
                missing[name] = mine
        # Purges go first: a full Redis refuses the rest, but can still pass these on.
        await self._save(incarnation)
        if missing:
            await self._create(missing, incarnation)
        with contextlib.suppress(StoreError):  # without these, a newcomer only rotates
            if seen:
                await self._store.write(seen)
            if repairs:
                await self._store.create(repairs)
        return is_conclusive

    async def _erase_vanished(self) -> None:
        """Erases the stored generations of models that are no longer served.

        A missing token retires a model's answers as a new one does, and leaves nothing behind.
        """
        known = self._models.known
        gone = {name: mine for name, mine in self._generations.current.items() if name not in known}
        if gone:
            await self._store.erase(_record_names(gone))
        for name, mine in gone.items():
            if self._generations.current.get(name) is mine and name not in self._models.known:
                del self._generations.current[name]

    def _settle(
        self,
        name: str,
        mine: Generation,
        copies: Sequence[bytes],
        incarnation: bytes,
        is_doubtful: bool = False,
    ) -> None:
        """Decides between our generation and the stored one: keeps, adopts or replaces it.

        Only a gateway that has followed the store can say that a doubtful record is current.
        """
        theirs = mine if copies[0].startswith(encode(mine, b"")) else decode(copies[0])
        if theirs is None:
            self._replace(name)
        elif theirs.token == mine.token:
            mine.note(Sighting.STORED)
            self._merge_bans(name, mine, theirs)
        elif mine.is_unshared_rotation:
            # Ours goes on top: theirs may have been made, and filled, before our reason to rotate.
            # The same holds the other way round, unless theirs is the one that we retired.
            mine.serial = max(mine.serial, theirs.serial + 1)
            if theirs.token != mine.replaces:
                mine.note(Sighting.OVERTAKEN)
        elif _is_vouched_for(theirs, copies, incarnation) and (
            not is_doubtful if mine.is_provisional else theirs.serial > mine.serial
        ):
            self._generations.current[name] = theirs
            self._refresh(name, Event.ADOPTED if mine.is_provisional else Event.RETIRED)
        else:
            self._replace(name, after=theirs.serial).replaces = theirs.token

    def _merge_bans(self, name: str, mine: Generation, theirs: Generation) -> None:
        """Adds the stored generation's bans to ours.

        Each gateway writes all of them, so a ban that another has overwritten comes back.
        """
        if (before := mine.bans) is theirs.bans:
            mine.has_unshared_bans = False
            return
        mine.bans = merged(before, theirs.bans)
        mine.has_unshared_bans = mine.bans != theirs.bans
        if mine.bans != before and (model := self._models.known.get(name)):
            self._models.update(model)

    async def _create(self, missing: Mapping[str, Generation], incarnation: bytes) -> None:
        """Offers generations that the store lacks, and settles with any that got there first."""
        offers = {name: mine.shareable() for name, mine in missing.items()}
        wanted = {name: encode(offer, incarnation) for name, offer in offers.items()}
        for name, record in (await self._store.create(wanted)).items():
            if record == wanted[name]:
                self._note_saved(name, missing[name], offers[name])
            elif self._generations.current.get(name) is missing[name]:
                self._settle(name, missing[name], [record], incarnation)

    async def _save(self, incarnation: bytes) -> None:
        """Writes the rotations and bans that the store does not have yet."""
        current = self._generations.current.items()
        unsaved = {
            name: mine
            for name, mine in current
            if mine.is_unshared_rotation or mine.has_unshared_bans
        }
        if not unsaved:
            return
        offers = {name: mine.shareable() for name, mine in unsaved.items()}
        try:
            records = {name: encode(offer, incarnation) for name, offer in offers.items()}
            await self._store.write(records)
        except StoreError:
            # A full Redis refuses writes but not deletions, and a missing token will do.
            await self._store.erase(list(unsaved))
            raise
        for name, mine in unsaved.items():
            self._note_saved(name, mine, offers[name])

    def _note_saved(self, name: str, mine: Generation, saved: Generation) -> None:
        """Marks a generation as shared, and takes it up if it is a successor of ours."""
        saved.note(Sighting.STORED)
        if saved is not mine and self._generations.current.get(name) is mine:
            self._generations.current[name] = saved
            self._refresh(name, Event.RETIRED)

    def _replace(self, name: str, after: int = 0, state: State = State.ROTATED) -> Generation:
        """Gives a model a new generation, and updates its policy."""
        generation = self._generations.rotate(name, after, state)
        self._refresh(name, Event.RETIRED)
        return generation

    def _refresh(self, name: str, event: Event) -> None:
        """Updates a model's trust and policy after its generation has changed."""
        if model := self._models.known.get(name):
            model.trust.note(event, self._clock())
            self._models.update(model)
