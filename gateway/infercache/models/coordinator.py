"""The interface to what must happen once for the whole gateway, however many processes it has.

A lone process calls a `LocalCoordinator` directly. A worker has a `RemoteCoordinator`, which passes
each call to its supervisor's. The path of a request does not know which it has. This is the part of
the control plane (`app/control.py`) that the cache core sees.
"""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, Final

from mypy_extensions import mypyc_attr

from infercache.config.prefixes import Prompt
from infercache.protocol.outcome import Reason
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.store import Admission

if TYPE_CHECKING:
    from infercache.models.state import Model


class Storing(Enum):
    """What became of an entry that was offered to the memory tier."""

    STORED = auto()
    SUPERSEDED = auto()  # a fill that began later has already stored its answer
    RETIRED = auto()  # the model was purged or reloaded meanwhile
    TOO_LARGE = auto()
    FULL = auto()
    BUSY = auto()  # the process that writes memory was too far behind to take it, or to say so


_BY_ADMISSION: Final = {each: Storing[each.name] for each in Admission}


@mypyc_attr(allow_interpreted_subclasses=True)
class Coordinator:
    """Writes the memory tier, and keeps what is learned of each model."""

    def store(
        self, model: "Model", entries: list[Entry], patience: float | None
    ) -> list[Storing] | Awaitable[list[Storing]]:
        """Stores new answers in memory. Once the result is in, every process can see them.

        `patience` is the seconds that the caller has left, if it has a deadline.
        """
        raise NotImplementedError

    def promote(self, model: "Model", entry: Entry) -> None:
        """Copies an answer from a slow tier to memory, without waiting. It may be dropped."""
        raise NotImplementedError

    def forget(self, key: bytes) -> None:
        """Removes an answer from memory."""
        raise NotImplementedError

    def tally(self, model: "Model", reply: "Tally") -> None:
        """Notes a sound reply, which its replica's statistics must show unless it is reloaded."""
        raise NotImplementedError

    def note_unsplittable(self, model: "Model", kind: int, reason: Reason) -> None:
        """Notes that the model's replies to this kind of request cannot be cached by rows."""
        raise NotImplementedError

    def retire_changed(self, model: "Model", generation: bytes) -> None:
        """Retires a generation of answers that turned out to be from two different models."""
        raise NotImplementedError

    async def steer(
        self, model: "Model", prompt: Prompt | None, affinity: bytes | None, to: Replica | None
    ) -> tuple[int, Placement | None]:
        """Notes a prompt. Returns how many tokens to retain, and how to choose its replica.

        `affinity` is what ties the call to a replica, and `to` the replica if it is chosen already.
        """
        raise NotImplementedError


class Tally:
    """One sound reply. Its times are on the monotonic clock."""

    def __init__(
        self,
        replica: Replica | None,
        version: str,
        generation: bytes,
        sent: float,
        replied: float,
        answers: int,
    ) -> None:
        self.replica = replica
        """None if it was put together from steps."""
        self.version = version
        self.generation = generation
        self.sent = sent
        self.replied = replied
        self.answers = answers


class LocalCoordinator(Coordinator):
    """Does the work in this process, which is a lone gateway or a supervisor."""

    def __init__(
        self, memory: MemoryStore, retire: Callable[[str], object], clock: Callable[[], float]
    ) -> None:
        """`retire` gives the model of that name a new generation."""
        self._memory = memory
        self._retire = retire
        self._clock = clock

    def store(self, model: "Model", entries: list[Entry], patience: float | None) -> list[Storing]:
        now = self._clock()
        return [self._store(model, entry, now) for entry in entries]

    def promote(self, model: "Model", entry: Entry) -> None:
        self._store(model, entry, self._clock())

    def forget(self, key: bytes) -> None:
        self._memory.delete(key)

    def tally(self, model: "Model", reply: Tally) -> None:
        replica = reply.replica
        address = "" if replica is None else replica.address
        model.timing.note_call(address, reply.sent, reply.replied, reply.answers)
        # A reply of an old generation may have been counted before a known reload.
        if replica is not None and reply.generation == model.policy.generation:
            replica.tally(model.name, reply.version, reply.sent)

    def note_unsplittable(self, model: "Model", kind: int, reason: Reason) -> None:
        model.unsplittable[kind] = reason

    def retire_changed(self, model: "Model", generation: bytes) -> None:
        if model.policy.generation == generation:
            self._retire(model.name)

    async def steer(
        self, model: "Model", prompt: Prompt | None, affinity: bytes | None, to: Replica | None
    ) -> tuple[int, Placement | None]:
        retained, placement = model.keep_warm.steer(prompt) if model.keep_warm else (0, None)
        if placement is not None and to is not None:
            placement.note(to)
        return retained, placement

    def _store(self, model: "Model", entry: Entry, now: float) -> Storing:
        """Puts an entry in memory, unless it is retired or a newer answer is there already."""
        policy = model.policy
        if entry.generation != policy.generation or entry.key in policy.bans:
            return Storing.RETIRED
        stored = self._memory.peek(entry.key, now)
        if stored is not None and entry.created < stored.created <= now:
            return Storing.SUPERSEDED
        return _BY_ADMISSION[self._memory.put(entry, now)]
