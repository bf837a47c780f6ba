"""Helps the gRPC and HTTP front ends parse the headers that a client repeats only once.

Each front end looks its repeated headers up in a `HeaderMemo`. Headers that differ on every call
would fill the memo, so they are kept out of its keys, and so is a tracer's `baggage`.
"""

from collections.abc import Iterable
from typing import Final, Generic, TypeVar

from infercache.protocol.headers import BAGGAGE, is_traced

_MEMO_BYTES: Final = 3 << 20
"""Enough for about 1,500 users of the `openai` client, each with a credential of their own."""

_Parsed = TypeVar("_Parsed")


class HeaderMemo(Generic[_Parsed]):
    """A table of parsed headers that is bounded in bytes.

    It is emptied when full, as an LRU's bookkeeping would cost each hit more than it saves.
    """

    def __init__(self) -> None:
        self.parsed: dict[object, _Parsed] = {}
        """The table itself, which is read directly to save each hit a call."""
        self._bytes = 0

    def add(self, key: object, parsed: _Parsed, size: int) -> None:
        """Remembers parsed headers that take `size` bytes."""
        self._bytes += size
        if self._bytes > _MEMO_BYTES:
            self.parsed.clear()
            self._bytes = size
        self.parsed[key] = parsed


def traced_baggage(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Returns the `baggage` lines if a tracer has written in any of them, and otherwise none.

    The lines are set apart all together, so that they reach the upstream in their order.
    """
    lines = [header for header in headers if header[0].lower() == BAGGAGE]
    return lines if any(is_traced(value) for _, value in lines) else []


def without_baggage(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Returns the headers other than `baggage`, whose name may be in any letter case."""
    return [header for header in headers if header[0].lower() != BAGGAGE]
