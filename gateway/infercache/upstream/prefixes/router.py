"""Routes a prompt to the replica that has seen most of it, unless that replica is overloaded.

A prompt is compared by its marks, which are the hashes of its prefixes. The router knows replicas
only as names, so that a trace can be replayed through it.
"""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

import xxhash
from cachetools import LRUCache

R = TypeVar("R", bound=Hashable)

_FIRST_STEP = 32
_STEP_SHARE = 8
_MARKS_PER_REPLICA = 1 << 16
_WINDOW_PER_REPLICA = 16
_MIN_WINDOW = 64


def marks_of(prompt: bytes) -> list[int]:
    """Returns the hashes of ever longer prefixes of a prompt.

    Each prefix is an eighth longer than the last, so a long prompt has few.
    """
    marks, mark, start = [], 0, 0
    while (end := start + max(_FIRST_STEP, start // _STEP_SHARE)) <= len(prompt):
        mark = xxhash.xxh3_64_intdigest(prompt[start:end], seed=mark)
        marks.append(mark)
        start = end
    return marks


class PrefixRouter(Generic[R]):
    """Chooses replicas by the marks that each has seen, and by its share of recent calls."""

    def __init__(self, max_load: float = 1.25) -> None:
        self.max_load = max_load
        self._seen: dict[R, LRUCache[int, int]] = defaultdict(lambda: LRUCache(_MARKS_PER_REPLICA))
        """For each replica and mark, the number of the last call that had the mark."""
        self._calls = 0
        self._recent: deque[tuple[R, list[int]]] = deque()
        self._recent_counts: Counter[R] = Counter()

    def __len__(self) -> int:
        return sum(map(len, self._seen.values()))

    def choose(self, marks: list[int], in_flight: Mapping[R, int]) -> R:
        """Returns the replica with the longest matching prefix, among those within `max_load`.

        `in_flight` has the count of running calls for every replica that may be chosen.
        """
        loads = {r: self._recent_counts[r] + calls for r, calls in in_flight.items()}
        # A window that is not full yet counts as full, or the first few calls could not stick.
        total = _window(len(loads)) + sum(in_flight.values())
        most = self.max_load * total / len(loads)
        within = [replica for replica, load in loads.items() if load + 1 <= most]
        if not within:
            return min(loads, key=loads.__getitem__)
        lengths = {replica: self._match(replica, marks) for replica in within}
        longest = max(lengths.values())
        tied = [replica for replica in within if lengths[replica] == longest]
        if longest and len(tied) > 1:
            # The latest is the likeliest to hold it still. But a prefix with more calls than one
            # replica may take must spread, and would only fill each in turn to its limit.
            last = marks[longest - 1 : longest]
            calls = sum(other[longest - 1 : longest] == last for _, other in self._recent)
            if calls + 1 <= most:
                return max(tied, key=lambda replica: self._seen[replica][last[0]])
        return min(tied, key=loads.__getitem__)

    def note(self, replica: R, marks: list[int], replicas: int) -> None:
        """Records that a prompt was sent to a replica. `replicas` is how many there are."""
        self._calls += 1
        self._recent.append((replica, marks))
        self._recent_counts[replica] += 1
        while len(self._recent) > _window(replicas):
            self._recent_counts[self._recent.popleft()[0]] -= 1
        seen = self._seen[replica]
        # Longest first, so that a mark is never forgotten before a longer one that it starts.
        for mark in reversed(marks):
            seen[mark] = self._calls

    def forget(self, replica: R) -> None:
        self._seen.pop(replica, None)
        self._recent = deque(call for call in self._recent if call[0] != replica)
        self._recent_counts.pop(replica, None)

    def _match(self, replica: R, marks: list[int]) -> int:
        """Returns how many of the prompt's leading marks the replica has seen."""
        seen = self._seen.get(replica, ())
        return bisect_left(marks, True, key=lambda mark: mark not in seen)


def _window(replicas: int) -> int:
    """Returns how many recent calls count towards load, with this many replicas."""
    return max(_MIN_WINDOW, _WINDOW_PER_REPLICA * replicas)
