"""Starts a supervisor's workers, keeps them informed, replaces them and drains them."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from infercache.app.local_control import Followers, LocalControlPlane
from infercache.app.tuning import HeapTrimmer
from infercache.app.workers.calls import WorkerCalls
from infercache.app.workers.changes import ChangeTracker
from infercache.app.workers.channel import Channel
from infercache.app.workers.handoff import Handoff, hand_out
from infercache.app.workers.launch import Descriptors, Launch, Process
from infercache.app.workers.memory import SharedMemory
from infercache.app.workers.offers import Offer
from infercache.app.workers.reports import Report, ReportCollector
from infercache.app.workers.state import TICK_SECONDS, Start
from infercache.app.workers.supervisor_service import SupervisorService
from infercache.errors import ConfigError
from infercache.frontends.accepting import AcceptingListener
from infercache.frontends.listener import Listener
from infercache.frontends.sockets import address_of
from infercache.telemetry.activity import Activity
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log

T = TypeVar("T")

_REPORT_EVERY_TICKS = 4
_HUNG_SECONDS = 8.0
"""A worker that is silent this long is replaced. It is less than the commands wait for a purge."""
_START_SECONDS = 120.0
_PATIENCE_SECONDS = 1.0
_FAILURES_TO_END = 8
_SETTLED_SECONDS = 10.0
_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.05, 5.0


class _Ending(Enum):
    """How a worker ended, which tells whether its successor is likely to end too."""

    BY_CHANCE = auto()
    CRASHED = auto()  # as it started, or soon after
    UNFIT = auto()  # a file or the system would not let it start


@dataclass(eq=False)
class _Worker:
    """One process, from its launch to its end."""

    number: int
    process: Process
    channel: Channel[WorkerCalls]
    handoff: Handoff
    is_informed: bool = False
    ready_at: float | None = None
    has_hung: bool = False
    adopting: asyncio.Future[bool | None] | None = None
    """The call that carries the latest changes of state to the worker."""


class WorkerPool(Followers):
    """The workers of one supervisor. Call `launch` and `start`, and later `drain` and `close`."""

    def __init__(
        self,
        control: LocalControlPlane,
        activity: Activity,
        memory: SharedMemory,
        launch: Launch,
        on_failure: Callable[[ConfigError], None],
    ) -> None:
        """`on_failure` is told if a worker cannot be kept running."""
        self.restarts = 0
        self._memory = memory
        self._launch = launch
        self._on_failure = on_failure
        self._changes = ChangeTracker(control)
        self._service = SupervisorService(
            control, self._changes, self._publish, self._gather_samples
        )
        self._reports = ReportCollector(control.runtime, control.upstreams, activity)
        self._running: dict[int, _Worker] = {}
        self._addresses: list[str] = []
        self._bound: Sequence[socket.socket] = ()
        self._keepers, self._accepting, self._answering = Background(), Background(), Background()
        self._may_start, self._started = asyncio.Event(), asyncio.Event()
        self._failure: ConfigError | None = None
        self._ticks, self._trimmer = 0, HeapTrimmer()
        self._is_draining = self._is_publishing_soon = False

    @property
    def cpu_seconds(self) -> float:
        return self._reports.cpu_seconds

    @property
    def missing(self) -> int:
        """How many workers are not serving, as while one is being replaced."""
        return self._memory.workers - len(self.ready())

    def ready(self) -> list[_Worker]:
        """Lists the workers that have started, and have not ended."""
        running = self._running.values()
        return [each for each in running if each.ready_at and not each.channel.closed.is_set()]

    def launch(self) -> None:
        """Launches the processes, so that they load their code while the supervisor gets ready."""
        for number in range(self._memory.workers):
            self._keepers.spawn(self._keep(number))
        self._keepers.every(TICK_SECONDS, self._tick)

    async def start(self, bound: Sequence[socket.socket], listeners: Sequence[Listener]) -> None:
        """Waits until every worker serves these ports. Raises ConfigError if one cannot.

        `listeners` are of the kinds that the workers have, one for each port.
        """
        self._bound, self._addresses = bound, list(map(address_of, bound))
        handed = [isinstance(each, AcceptingListener) for each in listeners]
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

    def note_change(self, model: str) -> None:
        self._changes.note_change(model)
        self._publish_soon()

    def note_any_change(self) -> None:
        self._changes.note_any_change()
        self._publish_soon()

    async def settle(self) -> None:
        self._changes.note_any_change()
        self._publish()
        if adopting := [each.adopting for each in self._informed() if each.adopting]:
            await asyncio.wait(adopting)

    async def quiesce(self) -> None:
        await self.settle()
        await asyncio.gather(*(each.channel.ask(WorkerCalls.quiesce) for each in self.ready()))

    async def collect(self) -> None:
        """Brings the counters up to date, but for those of a worker that is slow to answer."""
        await _prompt_replies(list(map(self._ask_for_report, self._heard())))

    async def drain(self) -> None:
        """Stops accepting connections, and waits for every worker to finish its calls."""
        self._is_draining = True
        await self._accepting.close()
        for port in self._bound:
            port.close()
        self._publish()
        await asyncio.gather(*map(self._ask_to_drain, self.ready()))

    async def close(self) -> None:
        """Ends every worker's process, whether or not it has drained."""
        self._is_draining = True
        for background in (self._accepting, self._keepers, self._answering):
            await background.close()
        await asyncio.gather(*map(self._end, list(self._running.values())))

    def _publish(self) -> None:
        """Sends the workers what has changed."""
        self._is_publishing_soon = False
        if changes := self._changes.take_changes():
            for worker in self._informed():
                worker.adopting = worker.channel.ask(WorkerCalls.adopt, changes)
                worker.adopting.add_done_callback(partial(self._end_unless_adopted, worker))

    def _publish_soon(self) -> None:
        if self._running and not self._is_publishing_soon:
            self._is_publishing_soon = True
            asyncio.get_running_loop().call_soon(self._publish)

    async def _gather_samples(self, model: str, behind: str) -> list[Offer]:
        """Asks each worker for its sample of a model, and returns those that come in good time."""
        channels = [each.channel for each in self._heard()]
        return await _prompt_replies(
            [channel.ask(WorkerCalls.give_sample, model, behind) for channel in channels]
        )

    async def _keep(self, number: int) -> None:
        """Keeps the worker of this number running, and fails the gateway if that cannot be done."""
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
        channel: Channel[WorkerCalls] = Channel(self._service, self._answering)
        worker = self._running[number] = _Worker(number, process, channel, handoff)
        await channel.open(near)
        return worker

    async def _run(self, worker: _Worker) -> tuple[str, _Ending]:
        """Starts a launched worker, and waits for its end. Returns why and how it ended."""
        await worker.channel.ask(WorkerCalls.heartbeat)
        await self._may_start.wait()
        self._changes.note_any_change()
        self._publish()
        worker.is_informed = True
        start = Start(worker.number, self._memory.workers, self._addresses, self._changes.state)
        if (problem := await worker.channel.ask(WorkerCalls.start, start)) == "":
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
        """Ends a worker's process, and gives back what it held. Returns its exit status."""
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
        """Publishes changes, asks each worker for a sign of life, and ends any that has hung.

        It counts ticks and not time: after a pause of its own, this process may just not have read.
        """
        self._publish()
        self._ticks += 1
        self._trimmer.trim_if_due()
        for worker in list(self._running.values()):
            worker.channel.silence += 1
            patience = _HUNG_SECONDS if worker.ready_at else _START_SECONDS
            if worker.channel.silence * TICK_SECONDS >= patience:
                worker.has_hung = True
                self._keepers.spawn(worker.process.end())
            elif worker.ready_at and self._ticks % _REPORT_EVERY_TICKS == 0:
                self._ask_for_report(worker)
            else:
                worker.channel.ask(WorkerCalls.heartbeat)

    def _end_unless_adopted(self, worker: _Worker, adopted: asyncio.Future[bool | None]) -> None:
        """Ends a worker that failed to adopt a change, as it could serve retired answers."""
        if not adopted.result() and not worker.channel.closed.is_set():
            self._keepers.spawn(worker.process.end())

    def _ask_for_report(self, worker: _Worker) -> asyncio.Future[Report | None]:
        reply = worker.channel.ask(WorkerCalls.report)
        reply.add_done_callback(partial(self._absorb_report, worker))
        return reply

    def _ask_to_drain(self, worker: _Worker) -> asyncio.Future[Report | None]:
        reply = worker.channel.ask(WorkerCalls.drain)
        reply.add_done_callback(partial(self._absorb_report, worker))
        return reply

    def _absorb_report(self, worker: _Worker, reply: asyncio.Future[Report | None]) -> None:
        if not reply.cancelled() and (report := reply.result()):
            self._reports.absorb(worker.number, report)

    def _informed(self) -> list[_Worker]:
        """Lists the workers that have been sent the state, and so must be sent its changes."""
        return [each for each in self._running.values() if each.is_informed]

    def _heard(self) -> list[_Worker]:
        """Lists the workers that are ready, less any that seems to have hung."""
        most = _PATIENCE_SECONDS / TICK_SECONDS
        return [each for each in self.ready() if each.channel.silence <= most]

    def _handoffs(self) -> list[Handoff]:
        return [each.handoff for each in self._heard() or self.ready()]


async def _prompt_replies(asked: Sequence[asyncio.Future[T | None]]) -> list[T]:
    """Waits a short while for replies, and returns those that have come."""
    if asked:
        await asyncio.wait(asked, timeout=_PATIENCE_SECONDS)
    return [result for each in asked if each.done() and (result := each.result())]


def _in_words(status: int) -> str:
    """Describes a process's exit status."""
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"
