"""Puts the replies of one ModelStreamInfer call in Triton's order.

Triton answers a stream's requests in the order that they came, whichever models they are for. The
exception is a decoupled model, whose replies go out as soon as they are made.
"""

import asyncio
from collections import deque
from typing import Final

from infercache.protocol.status import Metadata, Reply
from infercache.transport.inbox import charge_for_replies

_MOST_TURNS: Final = 4096
_MOST_BYTES: Final = 32 << 20
"""With this many turns or bytes held, a stream takes no more requests."""
_SHARE_OF_THE_LIMIT: Final = 8
"""Nor past this part of `limits.bytes_in_flight`, as the limit would end it instead."""
_READ_AHEAD: Final = 64 << 10
"""With this many bytes of replies held, no more are read from the upstream."""
_MESSAGE_OVERHEAD: Final = 64


class Turn:
    """A place in the order of replies: for one request, or for a run of relayed ones."""

    def __init__(self, owed: int, is_relayed: bool) -> None:
        self.owed = owed
        """How many of its replies are still to come."""
        self.is_relayed = is_relayed
        """Whether they come from an upstream stream, and not through the cache."""
        self.replies: deque[bytes] = deque()
        self.size = 0


class ReplyOrder:
    """Holds each reply until those before it have been sent, and says when to stop reading."""

    def __init__(self, bytes_in_flight: int) -> None:
        self.initial: Metadata = ()
        """The upstream's initial metadata, until it has been passed on."""
        self.ending: Reply | None = None
        """The stream's status, once that is known. Replies that are on their way go first."""
        self.unordered = Turn(0, True)
        """The replies of decoupled models."""
        self._turns: deque[Turn] = deque()
        self._relayed: deque[Turn] = deque()
        """The turns that the upstream stream owes replies, in the order that it will give them."""
        self._request_bytes = self._reply_bytes = 0
        self._most_bytes = min(_MOST_BYTES, bytes_in_flight // _SHARE_OF_THE_LIMIT)
        self._charge = charge_for_replies.get()
        self._changed = asyncio.Event()

    @property
    def is_empty(self) -> bool:
        """Whether a reply that is ready now may be sent at once."""
        return not self._turns

    @property
    def is_full(self) -> bool:
        """Whether the client's next request must wait."""
        held = self._request_bytes + self._reply_bytes
        return len(self._turns) >= _MOST_TURNS or held > self._most_bytes

    @property
    def awaits_the_cache(self) -> bool:
        """Whether the next reply in order is to come through the cache."""
        return bool(self._turns) and not self._turns[0].is_relayed

    @property
    def wants_relayed(self) -> bool:
        """Whether to read another reply from the upstream stream.

        A request that was relayed late has its reply behind others, so those must be read to
        reach it, however many they are.
        """
        if self._reply_bytes - self.unordered.size <= _READ_AHEAD:
            return True
        first = self._turns[0]
        return first.is_relayed and not first.replies

    @property
    def wants_unordered(self) -> bool:
        """Whether to read another reply of a decoupled model."""
        return self.unordered.size <= _READ_AHEAD

    def reserve(self) -> Turn:
        """Adds a turn for a reply that comes through the cache."""
        turn = Turn(1, False)
        self._turns.append(turn)
        return turn

    def expect_relayed(self) -> None:
        """Keeps a place for the reply to a request that goes on the upstream stream."""
        if self._relayed and self._relayed[-1] is self._turns[-1]:
            self._relayed[-1].owed += 1
        else:
            self.relay_late(self.reserve())

    def relay_late(self, turn: Turn) -> None:
        """Notes that a reserved turn's request now goes on the upstream stream."""
        turn.is_relayed = True
        self._relayed.append(turn)
        self.notify()

    def add(self, turn: Turn, reply: bytes) -> None:
        """Holds a reply until its turn."""
        turn.owed = max(0, turn.owed - 1)
        turn.replies.append(reply)
        self._hold_reply(turn, len(reply) + _MESSAGE_OVERHEAD)

    def add_relayed(self, reply: bytes) -> None:
        """Holds the upstream stream's next reply. One that no place was kept for goes last."""
        if self._relayed:
            turn = self._relayed[0] if self._relayed[0].owed > 1 else self._relayed.popleft()
        elif self._turns and self._turns[-1].is_relayed:
            turn = self._turns[-1]
        else:
            turn = Turn(0, True)
            self._turns.append(turn)
        self.add(turn, reply)

    def expect_no_more_relayed(self) -> None:
        """Gives up the places kept for an upstream stream that has ended well."""
        while self._relayed:
            self._relayed.pop().owed = 0

    def take(self) -> bytes | None:
        """Removes and returns a reply that may be sent now, or returns None."""
        turns = self._turns
        self._drop_finished()
        turn = turns[0] if turns and turns[0].replies else self.unordered
        if not turn.replies:
            return None
        reply = turn.replies.popleft()
        self._hold_reply(turn, -len(reply) - _MESSAGE_OVERHEAD)
        self._drop_finished()
        return reply

    def hold_request(self, size: int) -> None:
        """Charges for a request that is kept, or refunds it if `size` is negative."""
        self._request_bytes += size
        self._charge(size)

    def end(self, status: Reply) -> None:
        """Sets the stream's status, unless it has one."""
        self.ending = self.ending or status
        self.notify()

    def notify(self) -> None:
        """Wakes all that wait in `changed`."""
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        """Waits until something about the stream has changed."""
        await self._changed.wait()

    def _hold_reply(self, turn: Turn, size: int) -> None:
        turn.size += size
        self._reply_bytes += size
        self._charge(size)
        self.notify()

    def _drop_finished(self) -> None:
        turns = self._turns
        while turns and not (turns[0].owed or turns[0].replies):
            turns.popleft()
