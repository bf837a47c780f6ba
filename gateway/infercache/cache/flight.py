"""The fills that are under way. Identical calls share one, which belongs to none of them.

A fill has no deadline, so the table ends those that nobody waits for. A few for each model run on,
so that a model slower than its clients' timeout still gets cached. The rest are cancelled upstream,
just as their callers' own calls would have been.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from time import monotonic
from typing import Any, Final

from infercache.cache.api import Answers, Sharing
from infercache.cache.growing import GrowingBody, Signal
from infercache.cache.plan import Query
from infercache.config.settings import Limits
from infercache.eager import EagerTask, all_ended
from infercache.models.fair_limit import FairLimit
from infercache.models.state import Model
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Code, Reply, failure, over_limit
from infercache.shared_counters import Elsewhere
from infercache.telemetry.logs import log

GIVEN_UP: Final = failure(Code.UNAVAILABLE, "the fill was given up")
_NO_ANSWERS: Final = Answers([])
_REFRESHES_PER_MODEL: Final = 32
_OVERDUE: Final = 3.0
"""A flight that a caller has given up on looks stuck after this many times its usual time."""
_TIMES_LARGER: Final = 8
"""A call does not wait for a batch of more than this many times its own rows."""


class Stage(Enum):
    """How far a flight has come. It only ever moves down this list.

    | stage    | the caller who sent it           | calls that joined it                        |
    |----------|----------------------------------|---------------------------------------------|
    | ASKING   | waits                            | wait                                        |
    | GROWING  | reads the body, if it streams    | likewise, if the API shares it as it grows  |
    | PASSING  | reads the body, if it streams    | ask for themselves, unless they are reading |
    | DONE     | gets the reply                   | get its answers, or ask for themselves      |
    | GIVEN_UP | gets an error                    | ask for themselves                          |
    """

    ASKING = auto()  # the upstream has not begun to answer
    GROWING = auto()  # the body is arriving, and is kept
    PASSING = auto()  # the body is arriving, and is not kept: nothing will be stored
    DONE = auto()  # the reply is complete, or is an error; what can be stored has been
    GIVEN_UP = auto()  # it was cancelled, or has failed unexpectedly


class Flight:
    """One upstream call for missing answers, and what has come of it so far."""

    reply: Reply = GIVEN_UP
    """The reply, as the caller whose request was sent gets it."""
    answers: Answers = _NO_ANSWERS
    reason: Reason | None = None
    """Why the answers were not stored."""
    age: int = 0
    """How old the reply was as it arrived."""
    insert_seconds: float = 0.0
    body: GrowingBody | None = None
    """The reply's body, unless all of it came at once."""
    callers: int = 0
    """How many calls wait for it, or read it."""
    was_left: bool = False
    """Whether a caller has given up on it."""
    timer: asyncio.TimerHandle | None = None
    """Cancels the flight at `fill_time`, if it has no caller then."""
    task: EagerTask[None]
    _by_key: dict[bytes, bytes] | None = None

    def __init__(self, query: Query, is_part: bool, started: float) -> None:
        self.query = query
        self.model = query.model
        self.stage = Stage.ASKING
        self.sharing = Sharing.WHEN_COMPLETE
        self.is_part = is_part
        """Whether it asks for only some rows of its sender's batch."""
        self.started = started
        """When the flight was made, on the gateway's wall clock."""
        self.launched_at = monotonic()
        """The same moment on the monotonic clock, which timers follow."""
        self.news = Signal()
        """Sent whenever its stage changes, or its body first becomes fit to share."""

    def move_to(self, stage: Stage) -> None:
        """Sets the flight's stage, and wakes the calls that wait for it."""
        self.stage = stage
        self.news.send()

    def answer_for(self, key: bytes) -> bytes | None:
        """Returns the answer for a key, or None if a call that joined may not have one."""
        if self.answers.is_private or not self.answers.bodies:
            return None
        if self._by_key is None:
            self._by_key = dict(zip(self.query.keys, self.answers.bodies, strict=True))
        return self._by_key.get(key)


class Flights:
    """The table of flights by key, which keeps them within their limits."""

    def __init__(
        self, limits: Limits, room: FairLimit, abandoned: Elsewhere, clock: Callable[[], float]
    ) -> None:
        """`room` counts flights against `queued_fills`, and `abandoned` those with no caller."""
        self._abandoned_gauge = abandoned
        self._fill_time = limits.fill_time
        self._most_abandoned = limits.abandoned_fills
        self._room = room
        self._clock = clock
        self._by_key: dict[bytes, Flight] = {}
        self._by_task: dict[EagerTask[None], Flight] = {}
        self._abandoned: dict[str, set[Flight]] = defaultdict(set)
        self._refreshes: dict[str, set[Flight]] = defaultdict(set)

    def __len__(self) -> int:
        return len(self._by_task)

    def find(self, key: bytes, rows: int) -> Flight | None:
        """Returns the key's flight, if a call with this many rows would do well to join it."""
        flight = self._by_key.get(key)
        if flight is None or flight.task.cancelling() or flight.sharing is Sharing.NEVER:
            return None
        if len(flight.query.keys) > _TIMES_LARGER * rows:
            return None
        # A fill that has hung must not hold its key for as long as callers keep coming. Until a
        # model has answered once, nothing says how long is too long.
        usual = flight.model.timing.latency * len(flight.query.keys)
        if _OVERDUE * usual <= self._clock() - flight.started and (
            flight.was_left or flight.query.api.replicas(flight.model).have_stranded_calls
        ):
            return None
        return flight if monotonic() - flight.launched_at < self._fill_time else None

    def refusal(self, model: Model) -> Reply | None:
        """Returns the error for a new miss of this model, if too many are waiting already."""
        if self._room.admits(model.name, 1):
            return None
        what = f"{self._room.used_by(model.name)} misses of this model wait for the upstream"
        return over_limit("queued_fills", f"{what}, and {self._room.used} in all")

    def new(self, query: Query, is_part: bool) -> Flight:
        """Makes a flight, which is neither running nor in the table until `launch`."""
        return Flight(query, is_part, self._clock())

    def launch(self, flight: Flight, fill: Coroutine[Any, Any, None]) -> None:
        """Runs `fill` as the flight's task, and enters the flight in the table under its keys.

        It replaces any earlier flight for a key, which runs on for the callers that it has.
        """
        task = flight.task = EagerTask(fill, asyncio.get_running_loop())
        self._by_task[task] = flight
        for key in flight.query.keys:
            self._by_key[key] = flight
        self._room.add(flight.model.name, 1)
        task.start(self._remove)

    def may_refresh(self, model: Model) -> bool:
        """Whether there is room for another flight that no caller will wait for."""
        under_way = len(self._refreshes.get(model.name, ()))
        return under_way < _REFRESHES_PER_MODEL and self._room.admits(model.name, 1)

    def leave_refreshing(self, flight: Flight) -> None:
        """Lets a flight run in the background, with no caller."""
        if not flight.task.done():
            self._refreshes[flight.model.name].add(flight)
            self._time(flight)

    def attend(self, flight: Flight) -> None:
        """Notes that one more call waits for a flight, or reads it."""
        flight.callers += 1
        if self._abandoned:
            self._reclaim(flight)

    def leave(self, flight: Flight, is_served: bool) -> None:
        """Notes that a call has stopped waiting for a flight, or reading it.

        `is_served` is False if the call gave up. When the last call leaves, the flight is cancelled
        if its reply cannot be stored, and otherwise runs on as abandoned.
        """
        flight.callers -= 1
        if flight.task.done():
            return
        flight.was_left = flight.was_left or not is_served
        if flight.callers:
            return
        query, is_refresh = flight.query, flight in self._refreshes.get(flight.model.name, ())
        is_wanted = is_refresh or query.api.is_worth_finishing(query.request)
        if flight.sharing is Sharing.NEVER or not is_wanted:
            flight.task.cancel()
            return
        self._time(flight)
        if not is_refresh:
            self._abandon(flight)

    async def close(self) -> None:
        """Cancels every flight, and waits for them to end."""
        for task in self._by_task:
            task.cancel()
        await all_ended(self._by_task)

    def _abandon(self, flight: Flight) -> None:
        """Lets a flight run on with no caller. If too many do, the youngest is cancelled."""
        name, gauge = flight.model.name, self._abandoned_gauge
        abandoned = self._abandoned[name]
        gauge.add(int(flight not in abandoned), name)
        abandoned.add(flight)
        if len(abandoned) + gauge.elsewhere(name) > self._most_abandoned:
            youngest = max(abandoned, key=lambda each: each.launched_at)  # has most left to do
            self._reclaim(youngest)
            youngest.task.cancel()

    def _reclaim(self, flight: Flight) -> None:
        """Stops counting a flight as abandoned."""
        if _discard(self._abandoned, flight):
            self._abandoned_gauge.add(-1, flight.model.name)

    def _time(self, flight: Flight) -> None:
        """Has a flight cancelled at `fill_time`, unless somebody attends it by then."""

        def give_up() -> None:
            flight.timer = None
            if not flight.callers:
                flight.task.cancel()

        if flight.timer is None:
            left = max(0.0, flight.launched_at + self._fill_time - monotonic())
            flight.timer = flight.task.get_loop().call_later(left, give_up)

    def _remove(self, task: EagerTask[None]) -> None:
        """Takes a flight whose task has ended out of the table, and wakes its callers."""
        flight = self._by_task.pop(task)
        self._room.add(flight.model.name, -1)
        for key in flight.query.keys:
            if self._by_key.get(key) is flight:
                del self._by_key[key]
        if flight.timer is not None:
            flight.timer.cancel()
            flight.timer = None
        self._reclaim(flight)
        _discard(self._refreshes, flight)
        if task.error is not None:
            log.error("a fill failed unexpectedly", model=flight.model.name, exc_info=task.error)
        if flight.stage is not Stage.DONE:
            flight.move_to(Stage.GIVEN_UP)


def _discard(by_model: dict[str, set[Flight]], flight: Flight) -> bool:
    """Takes a flight out of its model's set. Returns whether it was there."""
    if (
        not by_model
        or (flights := by_model.get(flight.model.name)) is None
        or flight not in flights
    ):
        return False
    flights.remove(flight)
    if not flights:
        del by_model[flight.model.name]
    return True
