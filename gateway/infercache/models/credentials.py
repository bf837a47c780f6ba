"""Remembers which credentials an upstream has accepted or refused, so that hits can follow it.

A credential is part of the key, so its first call always meets the upstream's check. This table is
what makes later calls meet it again: after a refusal, and every `recheck_credentials`.
"""

from collections.abc import Callable
from enum import Enum, auto
from time import monotonic_ns
from typing import Final

from infercache.protocol.caller import Caller
from infercache.shared_counters import CREDENTIAL_WORDS

_SLOT_WORDS: Final = 3
"""A slot holds a mark, when it was noted on the monotonic clock, and when on the gateway's."""
_WAYS: Final = 4
_BUCKET_WORDS: Final = _SLOT_WORDS * _WAYS
_ANY_REFUSAL: Final = CREDENTIAL_WORDS - 1
"""The word that is set once any caller has been refused. Until then, anonymous hits skip this."""
_BUCKETS: Final = _ANY_REFUSAL // _BUCKET_WORDS


class Access(Enum):
    """Whether a caller may be given stored answers."""

    ALLOWED = auto()
    UNCHECKED = auto()  # not until the upstream accepts it again, unless the upstream is down
    DENIED = auto()  # the upstream has refused it since it last accepted it, or it has expired


class Credentials:
    """Records which callers the upstream has accepted or refused.

    The table has a fixed size, and the oldest note gives way.

    An acceptance holds for one model. A refusal of credentials holds for the upstream, until each
    model accepts the caller again. `model` and `upstream` are marks of their names.
    """

    def __init__(self, words: memoryview, clock: Callable[[], float], offline: bool) -> None:
        self._words = words
        self._clock = clock
        self._offline = offline

    def access(self, caller: Caller, model: int, upstream: int, recheck: float) -> Access:
        """Says whether a caller may be given a model's stored answers.

        `recheck` is for how many seconds an acceptance is believed.
        """
        any_refusal: int = self._words[_ANY_REFUSAL]
        if not (caller.has_credentials or any_refusal) or self._offline:
            return Access.ALLOWED
        now, (asked, accepted_ms) = self._clock(), self._find(caller.mark ^ model)
        if now >= caller.expires:
            return Access.DENIED
        if any_refusal:
            for mark in _refusal_marks(caller, model, upstream):
                if self._find(mark)[0] > asked:
                    return Access.DENIED
        if caller.has_credentials and now - accepted_ms / 1000 >= recheck:
            return Access.UNCHECKED
        return Access.ALLOWED

    def note_accepted(self, caller: Caller, model: int, asked: float) -> None:
        """Notes that a model has answered a call with this caller's credentials.

        `asked` is when the call was sent, on the monotonic clock. A later refusal wins.
        """
        if caller.has_credentials or self._words[_ANY_REFUSAL]:
            self._note(caller.mark ^ model, int(asked * 1e6))

    def note_refused(self, caller: Caller, model: int, upstream: int) -> None:
        """Notes that the upstream has just refused this caller's credentials."""
        self._words[_ANY_REFUSAL] = 1
        for mark in _refusal_marks(caller, model, upstream):
            self._note(mark, monotonic_ns() // 1000)

    def _find(self, mark: int) -> tuple[int, int]:
        """Returns the two times in a mark's slot, or zeros if the mark has no slot."""
        words, start = self._words, mark % _BUCKETS * _BUCKET_WORDS
        for slot in range(start, start + _BUCKET_WORDS, _SLOT_WORDS):
            if words[slot] == mark:
                times: tuple[int, int] = words[slot + 1], words[slot + 2]
                # Read again, in case another worker gave the slot away meanwhile.
                return times if words[slot] == mark else (0, 0)
        return 0, 0

    def _note(self, mark: int, microseconds: int) -> None:
        """Writes a mark's times in its slot, or else in the oldest slot of its bucket."""
        words, start = self._words, mark % _BUCKETS * _BUCKET_WORDS
        chosen = start
        for slot in range(start, start + _BUCKET_WORDS, _SLOT_WORDS):
            if words[slot] == mark:
                chosen, microseconds = slot, max(microseconds, words[slot + 1])
                break
            if words[slot + 1] < words[chosen + 1]:
                chosen = slot
        else:
            words[chosen] = 0
        words[chosen + 1], words[chosen + 2] = microseconds, int(self._clock() * 1000)
        words[chosen] = mark


def _refusal_marks(caller: Caller, model: int, upstream: int) -> list[int]:
    """Returns the marks under which a refusal of this caller is noted.

    All callers with no credentials look alike, so a refusal of one holds only for its model.
    """
    scope = upstream if caller.has_credentials else model ^ upstream
    return [mark ^ scope for mark in caller.refusal_marks]
