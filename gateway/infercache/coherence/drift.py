"""Tells new weights from drift, for a model whose answer to one request may change by itself.

An LLM's greedy output drifts now and then, as batching changes the last bits of its sums. So one
answer that differs proves nothing. New weights change most answers, and so show in a few checks.
"""

from collections import deque
from collections.abc import Sequence
from typing import Final

_CHECKS_REMEMBERED: Final = 5
_DIFFERENCES_TOO_MANY: Final = 3


class Drift:
    """The last few verifications of one model, and whether each found a difference."""

    def __init__(self) -> None:
        self._checks: deque[bytes | None] = deque(maxlen=_CHECKS_REMEMBERED)
        """The key of each answer that differed, and None for each that did not."""
        self._generation = b""

    def is_too_much(self, generation: bytes, keys: Sequence[bytes], differs: bool) -> bool:
        """Notes a verification. Returns whether more now differs than drift would explain.

        One answer that has drifted differs every time, so it counts once while others agree.
        """
        if generation != self._generation:
            self._generation = generation
            self._checks.clear()
        self._checks.append(keys[0] if differs else None)
        latest = list(self._checks)[-_DIFFERENCES_TOO_MANY:]
        if len(latest) == _DIFFERENCES_TOO_MANY and None not in latest:
            return True
        return differs and len(set(self._checks) - {None}) >= _DIFFERENCES_TOO_MANY
