"""A supervisor's workers: starts them, keeps them informed, replaces them and drains them."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from infercache.app.parts import Parts
from infercache.app.tuning import Heap
from infercache.app.workers.channel import Channel
from infercache.app.workers.desk import Desk
from infercache.app.workers.handoff import Handoff, hand_out
from infercache.app.workers.launch import Descriptors, Launch, Process
from infercache.app.workers.memory import SharedMemory
from infercache.app.workers.reports import Reports
from infercache.app.workers.state import TICK_SECONDS, Start, changes_between, state_of
from infercache.errors import ConfigError
from infercache.frontends.accepting import AcceptingListener
from infercache.frontends.sockets import address_of
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log

_REPORT_EVERY_TICKS = 4
_HUNG_SECONDS = 8.0
"""Under the time that the commands wait for a purge."""
_START_SECONDS = 120.0
_PATIENCE_SECONDS = 1.0
_FAILURES_TO_END = 8
_SETTLED_SECONDS = 10.0
_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.05, 5.0


class _Ending(Enum):
    """What a worker's end says of its successor's."""

    BY_CHANCE = auto()
    CRASHED = auto()  # as it started, or soon after
    UNFIT = auto()  # a file or the system would not let it start


@dataclass(eq=False)
class _Worker:
    """One process, from its launch to its end."""

    number: int
    process: Process
    channel: Channel
    handoff: Handoff
    is_informed: bool = False
    ready_at: float | None = None
    has_hung: bool = False
    adopting: asyncio.Future[Any] | None = None
    """Done once it has the latest state."""


class Workers:
    """`launch`, then `start`; `drain`, then `close`."""

    def __init__(
        self,
        parts: Parts,
        memory: SharedMemory,
        launch: Launch,
        on_failure: Callable[[ConfigError], None],
    ) -> None:
        """`on_failure` is told if a worker cannot be kept running."""
        self.restarts = 0
        self._parts, self._memory, self._launch, self._on_failure = (
            parts,
            memory,
            launch,
            on_failure,
        )
        self._desk, self._reports = Desk(parts, self.publish, self.ask_all), Reports(parts)
        self._running: dict[int, _Worker] = {}
        self._state = state_of(parts)
        self._addresses: list[str] = []
        self._bound: Sequence[socket.socket] = ()
        self._keepers, self._accepting, self._answering = Background(), Background(), Background()
        self._may_start, self._started = asyncio.Event(), asyncio.Event()
        self._failure: ConfigError | None = None
        self._ticks, self._heap = 0, Heap()
        self._is_draining = self._is_publishing_soon = False

    @property
    def cpu_seconds(self) -> float:
        return self._reports.cpu_seconds

    def ready(self) -> list[_Worker]:
        running = self._running.values()
        return [each for each in running if each.ready_at and not each.channel.closed.is_set()]

    def launch(self) -> None:
        """They load their code while the supervisor gets ready."""
        for number in range(self._memory.workers):
            self._keepers.spawn(self._keep(number))
        self._keepers.every(TICK_SECONDS, self._tick)

    async def start(self, bound: Sequence[socket.socket]) -> None:
        """Returns once all serve these ports. Raises ConfigError if one cannot."""
        self._bound, self._addresses = bound, list(map(address_of, bound))
        handed = [isinstance(each, AcceptingListener) for each in self._parts.listeners]
        for port, is_handed in zip(bound, handed, strict=True):
            if not is_handed:
                port.close()  # each worker binds it itself
        self._may_start.set()
        await self._started.wait()
        if self._failure:
            raise self._failure
        for number, port in enumerate(bound):
            if handed[number]:
                self._accepting.spawn(hand_out(number, port, self._handoffs))

    def publish(self) -> None:
        """Sends the workers what has changed."""
        self._is_publishing_soon = False
        old, self._state = self._state, state_of(self._parts)
        if changes := changes_between(old, self._state):
            for worker in self._informed():
                worker.adopting = worker.channel.ask("adopt", changes)
                worker.adopting.add_done_callback(partial(self._note_adopted, worker))

    def publish_soon(self) -> None:
        if self._running and not self._is_publishing_soon:
            self._is_publishing_soon = True
            asyncio.get_running_loop().call_soon(self.publish)

    async def settle(self) -> None:
        """Returns once every worker has the current state, or has ended."""
        self.publish()
        if adopting := [each.adopting for each in self._informed() if each.adopting]:
            await asyncio.wait(adopting)

    async def quiesce(self) -> None:
        await self.settle()
        await asyncio.gather(*(each.channel.ask("quiesce") for each in self.ready()))

    async def collect(self) -> None:
        """Brings the counters up to date, but for those of a worker that is slow to answer."""
        await self._replies([self._ask_for_report(each, "report") for each in self._heard()])

    async def ask_all(self, name: str, *arguments: object) -> list[Any]:
        """The answers that come in good time."""
        return await self._replies([each.channel.ask(name, *arguments) for each in self._heard()])

    async def drain(self) -> None:
        self._is_draining = True
        await self._accepting.close()
        for port in self._bound:
            port.close()
        self.publish()
        await asyncio.gather(*(self._ask_for_report(each, "drain") for each in self.ready()))

    async def close(self) -> None:
        self._is_draining = True
        for background in (self._accepting, self._keepers, self._answering):
            await background.close()
        await asyncio.gather(*map(self._end, list(self._running.values())))

    async def _keep(self, number: int) -> None:
        """Keeps one worker running."""
        failures = 0
        while not self._is_draining:
            try:
                worker = await self._launch_one(number)
            except OSError as error:
                problem, ending = f"it cannot be started: {error}", _Ending.UNFIT
            else:
                problem, ending = await self._run(worker)
            if self._is_draining:
                return
            failures = failures + 1 if ending is not _Ending.BY_CHANCE else 0
            # The others still have the files as they were, and a renewal may be half done.
            can_wait = ending is _Ending.UNFIT and self.ready() and self._started.is_set()
            if failures >= _FAILURES_TO_END and not can_wait:
                self._fail(
                    f"workers: worker {number} failed {failures} times in a row, the last time "
                    f"because {problem}; see the log above, or set workers to 1"
                )
                return
            log.warning("worker replaced", worker=number, why=problem)
            self.restarts += 1
            await asyncio.sleep(min(failures * _BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS))

    async def _launch_one(self, number: int) -> _Worker:
        memory, handoff = self._memory, Handoff(self._memory.counters[number])
        near, far = socket.socketpair()
        with far, handoff.far_end:
            shared = memory.contents.descriptor, memory.counters_descriptor
            process = self._launch(Descriptors(far.fileno(), handoff.far_end.fileno(), *shared))
        channel = Channel(self._desk.handlers, self._answering)
        worker = self._running[number] = _Worker(number, process, channel, handoff)
        await channel.open(near)
        return worker

    async def _run(self, worker: _Worker) -> tuple[str, _Ending]:
        """Returns why it ended."""
        await worker.channel.ask("beat")
        await self._may_start.wait()
        self.publish()
        worker.is_informed = True
        start = Start(worker.number, self._memory.workers, self._addresses, self._state)
        if (problem := await worker.channel.ask("start", start)) == "":
            worker.ready_at = time.monotonic()
            if len(self.ready()) == self._memory.workers:
                self._started.set()
            await worker.channel.closed.wait()
        elif problem and not self._started.is_set():
            self._fail(problem)
        status = await self._end(worker)
        if problem:
            return problem, _Ending.UNFIT
        why = "it stopped answering" if worker.has_hung else _in_words(status)
        if worker.ready_at is None:
            return why, _Ending.CRASHED
        # One that served until it was killed from outside shows nothing about the next.
        is_early = time.monotonic() - worker.ready_at < _SETTLED_SECONDS
        return why, _Ending.CRASHED if is_early and status != -signal.SIGKILL else _Ending.BY_CHANCE

    async def _end(self, worker: _Worker) -> int:
        status = await worker.process.end()
        worker.channel.close()
        worker.handoff.close()
        del self._running[worker.number]
        self._memory.counters[worker.number].clear()
        self._reports.forget(worker.number)
        return status

    def _fail(self, problem: str) -> None:
        self._failure, self._is_draining = ConfigError(problem), True
        self._started.set()
        self._on_failure(self._failure)

    async def _tick(self) -> None:
        """Counts ticks, not time: after a pause of its own, this process may just not have read."""
        self.publish()
        self._ticks += 1
        self._heap.trim_if_due()
        for worker in list(self._running.values()):
            worker.channel.silence += 1
            patience = _HUNG_SECONDS if worker.ready_at else _START_SECONDS
            if worker.channel.silence * TICK_SECONDS >= patience:
                worker.has_hung = True
                self._keepers.spawn(worker.process.end())
            elif worker.ready_at and self._ticks % _REPORT_EVERY_TICKS == 0:
                self._ask_for_report(worker, "report")
            else:
                worker.channel.ask("beat")

    def _note_adopted(self, worker: _Worker, adopted: asyncio.Future[Any]) -> None:
        """One that has failed to follow a change could serve retired answers."""
        if not adopted.result() and not worker.channel.closed.is_set():
            self._keepers.spawn(worker.process.end())

    def _ask_for_report(self, worker: _Worker, how: str) -> asyncio.Future[Any]:
        def absorb(reply: asyncio.Future[Any]) -> None:
            if not reply.cancelled() and (report := reply.result()):
                self._reports.absorb(worker.number, report)

        (reply := worker.channel.ask(how)).add_done_callback(absorb)
        return reply

    async def _replies(self, asked: list[asyncio.Future[Any]]) -> list[Any]:
        if asked:
            await asyncio.wait(asked, timeout=_PATIENCE_SECONDS)
        return [each.result() for each in asked if each.done() and each.result()]

    def _informed(self) -> list[_Worker]:
        return [each for each in self._running.values() if each.is_informed]

    def _heard(self) -> list[_Worker]:
        """Those that are ready, less any that seems to have hung."""
        most = _PATIENCE_SECONDS / TICK_SECONDS
        return [each for each in self.ready() if each.channel.silence <= most]

    def _handoffs(self) -> list[Handoff]:
        return [each.handoff for each in self._heard() or self.ready()]


def _in_words(status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"
