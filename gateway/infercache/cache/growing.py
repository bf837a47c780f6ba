"""A body that several callers read while it is still arriving, each at its own pace.

While a body is kept, to be stored, the upstream is read as fast as it sends. A body that is not
kept is read only as fast as its quickest reader takes it, and a reader that falls too far behind
that one is cut off. So a slow reader holds up nobody else, and memory stays bounded.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Final

from infercache.protocol.outcome import Reason
from infercache.protocol.status import Code, Reply, RpcError, failure

_PIECE_OVERHEAD: Final = 64
_READ_AT_ONCE: Final = 64 << 10
_QUICK_TO_JOIN: Final = 2 << 20
_LEAST_LAG: Final = 1 << 20
"""How far a reader may always be behind the quickest, in bytes, however spent the budget is."""
_TOO_SLOW: Final = failure(
    Code.RESOURCE_EXHAUSTED, "the call read a shared response too slowly, and was left behind"
)
_END: Final = Reply()


class BodyBudget:
    """The memory that one process's growing bodies may hold."""

    def __init__(self, largest: int, free: int) -> None:
        self.largest = largest
        """The most bytes of one body."""
        self.free = free


async def joined(pieces: list[bytes]) -> bytes:
    """Joins the pieces of a body, in a thread if they are large. `join` gives up the GIL itself."""
    if sum([len(piece) for piece in pieces]) <= _QUICK_TO_JOIN:
        return b"".join(pieces)
    return await asyncio.to_thread(b"".join, pieces)


class Signal:
    """Wakes every task that waits for it. Unlike an event, it is never left set."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def next(self) -> asyncio.Future[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if len(self._waiters) & 0xFF == 0xFF:  # or callers that gave up would pile up
            self._waiters = [each for each in self._waiters if not each.done()]
        self._waiters.append(waiter)
        return waiter

    def send(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


class GrowingBody:
    """The pieces of one body that have arrived, and its readers."""

    def __init__(self, budget: BodyBudget, is_kept: bool) -> None:
        self.is_kept = is_kept
        """Whether every piece is held, so that a new reader can start from the first."""
        self.count = 0
        """How many pieces have arrived."""
        self.shared = 0
        """How many of them callers other than the sender may read."""
        self.ending: Reply | None = None
        """How it ended, once it has: OK, or the error that broke it off."""
        self.reason: Reason | None = None
        """Why it was not stored, as far as is known."""
        self.grown = Signal()
        self._taken = Signal()
        self._budget = budget
        self._pieces: deque[bytes] = deque()
        self._held = 0
        self._readers: list[Reader] = []

    @property
    def has_its_start(self) -> bool:
        """Whether a new reader would get the body from its first byte."""
        return len(self._pieces) == self.count

    def add(self, piece: bytes, withheld: int = 0) -> None:
        """Appends a piece. If the body then passes its budget, it is no longer kept.

        The body's last `withheld` bytes are for the sender alone, until a later piece frees them.
        """
        if not piece:
            return
        self._pieces.append(piece)
        self.count += 1
        shared = self.count
        while withheld > 0 and self.count - shared < len(self._pieces):
            shared -= 1
            withheld -= len(self._pieces[shared - self.count])
        self.shared = max(self.shared, shared)
        self._charge(len(piece) + _PIECE_OVERHEAD)
        if self._held > self._budget.largest or self._budget.free < 0:
            self.is_kept = False
            self._cut_off_stragglers()
        self.grown.send()

    def pieces_with(self, last: bytes) -> list[bytes]:
        """Lists the pieces of a body that is kept, and its last one, which is yet to be added."""
        return [*self._pieces, last]

    def end(self, error: Reply | None = None) -> None:
        """Marks the body complete, or broken off by `error`. Only the first call counts."""
        if self.ending is None:
            self.ending, self.is_kept = error or _END, False
            self.shared = self.shared if error else self.count
            self.grown.send()
            self.drop_what_was_read()

    async def until_wanted(self) -> None:
        """Waits until the next piece should be read from the upstream."""
        while not (self.is_kept or any(each.position == each.limit for each in self._readers)):
            await self._taken.next()

    def new_reader(self, is_the_senders: bool, on_close: Callable[[bool], None]) -> "Reader":
        """Adds a reader. `on_close` is told whether it had read to the end."""
        self._readers.append(reader := Reader(self, is_the_senders, on_close))
        self._taken.send()
        return reader

    def cut_off_others(self, error: Reply) -> None:
        """Ends the reading of every caller but the one whose request was sent."""
        for reader in [each for each in self._readers if not each.is_the_senders]:
            self._cut_off(reader, error)

    def pieces_between(self, position: int, limit: int) -> list[bytes]:
        """The pieces from `position` up to `limit`, as far as is worth joining for one write."""
        pieces: list[bytes] = []
        size = 0
        dropped = self.count - len(self._pieces)
        for piece in islice(self._pieces, position - dropped, limit - dropped):
            if pieces and (size + len(piece)) > _READ_AT_ONCE:
                break
            pieces.append(piece)
            size += len(piece)
        return pieces

    def remove(self, reader: "Reader") -> None:
        """Forgets a reader, and frees the pieces that only it needed."""
        if reader in self._readers:
            self._readers.remove(reader)
            self.drop_what_was_read()

    def drop_what_was_read(self) -> None:
        """Frees the pieces that no reader needs, unless the body is kept."""
        if self.is_kept or not (self._readers or self.ending):
            return
        needed = self.count - min([each.position for each in self._readers], default=self.count)
        while len(self._pieces) > needed:
            self._charge(-len(self._pieces.popleft()) - _PIECE_OVERHEAD)
        self._taken.send()

    def _cut_off_stragglers(self) -> None:
        """Ends the slowest readers' calls, until what is held for the rest fits the budget."""
        self.drop_what_was_read()
        newest = len(self._pieces[-1]) if self._pieces else 0
        while self._held - newest > _LEAST_LAG and self._is_over_budget():
            positions = [each.position for each in self._readers]
            if not positions or min(positions) == max(positions):
                return
            self._cut_off(self._readers[positions.index(min(positions))], _TOO_SLOW)

    def _is_over_budget(self) -> bool:
        return self._held > self._budget.largest or self._budget.free < 0

    def _cut_off(self, reader: "Reader", error: Reply) -> None:
        reader.error = error
        self.remove(reader)
        self.grown.send()

    def _charge(self, size: int) -> None:
        self._held += size
        self._budget.free -= size


class Reader:
    """One caller's place in a growing body. It is a `BodyStream`."""

    def __init__(
        self, body: GrowingBody, is_the_senders: bool, on_close: Callable[[bool], None]
    ) -> None:
        self.position = 0
        """How many pieces it has read."""
        self.is_the_senders = is_the_senders
        self.error: Reply | None = None
        """Why it was cut off, if it was."""
        self.report: Callable[[Reason | None], None] | None = None
        """Is told at the close why the body was not stored, or did not reach this reader."""
        self._body = body
        self._on_close: Callable[[bool], None] | None = on_close

    @property
    def limit(self) -> int:
        """How many pieces it may read so far."""
        return self._body.count if self.is_the_senders else self._body.shared

    @property
    def is_finished(self) -> bool:
        return self._body.ending is _END and self.position == self._body.count

    @property
    def is_open(self) -> bool:
        return self._on_close is not None

    async def read(self) -> bytes:
        body = self._body
        while self.error is None and self.position == self.limit and body.ending is None:
            await body.grown.next()
        if self.error is not None:
            raise RpcError(self.error)
        pieces = body.pieces_between(self.position, self.limit)
        if not pieces and body.ending is not None and body.ending is not _END:
            raise RpcError(body.ending)
        self.position += len(pieces)
        body.drop_what_was_read()
        return b"".join(pieces)

    def close(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            self._body.remove(self)
            on_close(self.is_finished)
            if self.report is not None:
                self.report(self._body.reason if self.error is None else Reason.ERROR)
