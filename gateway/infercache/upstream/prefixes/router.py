"""Routes a prompt by a hash of its start, so that routers agree without talking to each other.

A prompt is compared by its marks, which are the hashes of its prefixes. One mark is its key, and
rendezvous hashing of the key ranks the replicas. The key is the first mark, unless many recent
prompts fork after a start that they share: then it is the first mark past that fork. Routers that
see samples of the same traffic find the same forks.

The router knows replicas only by address, so that a trace can be replayed through it.
"""

from collections import deque
from typing import Final

from xxhash import xxh3_64_intdigest

_FIRST_STEP: Final = 32
_STEP_SHARE: Final = 4
_MARKS_PER_GENERATION: Final = 1 << 15
WINDOW_PER_REPLICA: Final = 64
"""How many recent calls are counted, for each replica."""
_COMMON_SHARE: Final = 4
"""A prefix is common if it has one part in this many of a replica's share of recent calls."""
_FEWEST_COMMON: Final = 6
_SPARE_CALLS: Final = 12
"""Calls in flight that a replica may have beyond its bound, since chance alone makes as many."""
_SPARE_CALLS_IF_COMMON: Final = 2
"""A common prefix is soon cached wherever it spills, so it is not worth a queue."""


def marks_of(prompt: bytes) -> list[int]:
    """Returns the hashes of ever longer prefixes of a prompt.

    Each prefix is a quarter longer than the last, so a long prompt has few.
    """
    marks: list[int] = []
    mark, start, end = 0, 0, _FIRST_STEP
    while end <= len(prompt):
        mark = xxh3_64_intdigest(prompt[start:end], mark)
        marks.append(mark)
        start, end = end, end + max(min(end, 2 * _FIRST_STEP), end // _STEP_SHARE)
    return marks


class PrefixRouter:
    """Chooses a prompt's replica by its key, within a bound on each replica's load."""

    def __init__(self, max_load: float = 1.25) -> None:
        self.max_load = max_load
        self._next: dict[int, int] = {}
        """For each mark, the one that last followed it."""
        self._strays: dict[int, str] = {}
        """For marks that missed their key's first replica when new, the one that took them."""
        self._older_next: dict[int, int] = {}
        self._older_strays: dict[int, str] = {}
        self._recent: deque[tuple[str, int, list[int]]] = deque()
        """Each recent call's replica, key and forks, which the next three count."""
        self._calls_to: dict[str, int] = {}
        self._calls_with: dict[int, int] = {}
        self._forks_after: dict[int, int] = {}

    def __len__(self) -> int:
        tables = len(self._next) + len(self._strays)
        return tables + len(self._older_next) + len(self._older_strays)

    def choose(self, marks: list[int], in_flight: dict[str, int]) -> str:
        """Returns the address of the replica for a prompt.

        `in_flight` has the count of running calls for every replica that may be chosen.
        """
        if not marks:
            return self._least_loaded(in_flight)
        common = self._common_count(len(in_flight))
        depth = self._key_depth(marks, common)
        key = marks[depth]
        is_common = self._calls_with.get(key, 0) >= common
        within = self._within_bounds(
            in_flight, _SPARE_CALLS_IF_COMMON if is_common else _SPARE_CALLS
        )
        known = self._known(marks)
        if known > depth:
            last = marks[known - 1]
            holder = self._strays.get(last, "") or self._older_strays.get(last, "")
            if holder in within:
                return holder
        if not within or (is_common and _first_for(key, list(in_flight)) not in within):
            return self._least_loaded(in_flight)
        return _first_for(key, within)

    def note(self, address: str, marks: list[int], fleet: list[str]) -> None:
        """Records that a prompt was sent to a replica of `fleet`, whoever chose that one."""
        depth = self._key_depth(marks, self._common_count(len(fleet)))
        key = marks[depth] if marks else 0
        if address != _first_for(key, fleet):
            for mark in marks[max(self._known(marks), depth) :]:
                self._strays[mark] = address
        forks = self._follow(marks)
        self._recent.append((address, key, forks))
        self._calls_to[address] = self._calls_to.get(address, 0) + 1
        _add(self._calls_with, key, 1)
        for mark in forks:
            _add(self._forks_after, mark, 1)
        while len(self._recent) > WINDOW_PER_REPLICA * len(fleet):
            self._drop_oldest_call()

    def forget(self, address: str) -> None:
        """Stops preferring a replica for what spilled onto it, because it has lost its cache."""
        self._strays = {mark: to for mark, to in self._strays.items() if to != address}
        self._older_strays = {mark: to for mark, to in self._older_strays.items() if to != address}

    def _common_count(self, replicas: int) -> int:
        """Returns how many recent calls make a prefix common."""
        return max(_FEWEST_COMMON, len(self._recent) // (_COMMON_SHARE * replicas))

    def _key_depth(self, marks: list[int], common: int) -> int:
        """Returns the index of the first mark past the prompt's last common fork."""
        for index in range(len(marks) - 1, 0, -1):
            if self._forks_after.get(marks[index - 1], 0) >= common:
                return index
        return 0

    def _known(self, marks: list[int]) -> int:
        """Returns how many of the prompt's leading marks have been seen."""
        count = 0
        for mark in marks:
            if mark not in self._next and mark not in self._older_next:
                break
            count += 1
        return count

    def _follow(self, marks: list[int]) -> list[int]:
        """Remembers a prompt, and returns the marks after which it differs from the last one.

        A conversation only grows, so however many calls it makes, it has no fork.
        """
        # Dropping a whole generation bounds memory at no cost for each mark, unlike an LRU.
        if len(self._next) >= _MARKS_PER_GENERATION:
            self._older_next, self._next = self._next, {}
            self._older_strays, self._strays = self._strays, {}
        forks: list[int] = []
        following = 0
        for mark in reversed(marks):
            before = self._next.get(mark, 0)
            if following and before and before != following:
                forks.append(mark)
            self._next[mark] = following or before
            following = mark
        return forks

    def _within_bounds(self, in_flight: dict[str, int], spare: int) -> list[str]:
        """Returns the replicas with room, both in calls in flight and in recent calls."""
        running = 1
        for calls in in_flight.values():
            running += calls
        most_running = self.max_load * running / len(in_flight) + spare
        # A window that is not full yet counts as full, or the first few calls could not stick.
        most_recent = self.max_load * max(WINDOW_PER_REPLICA, len(self._recent) // len(in_flight))
        return [
            address
            for address, calls in in_flight.items()
            if calls + 1 <= most_running and self._calls_to.get(address, 0) + 1 <= most_recent
        ]

    def _least_loaded(self, in_flight: dict[str, int]) -> str:
        """Returns the replica with the fewest calls in flight, and of those, the fewest lately."""
        return min(in_flight, key=lambda each: (in_flight[each], self._calls_to.get(each, 0)))

    def _drop_oldest_call(self) -> None:
        address, key, forks = self._recent.popleft()
        self._calls_to[address] -= 1
        if not self._calls_to[address]:
            del self._calls_to[address]
        _add(self._calls_with, key, -1)
        for mark in forks:
            _add(self._forks_after, mark, -1)


def _first_for(key: int, addresses: list[str]) -> str:
    """Returns the address that rendezvous hashing ranks first for a key."""
    first, highest = "", -1
    for address in addresses:
        score = xxh3_64_intdigest(address.encode(), key)
        if score > highest:
            first, highest = address, score
    return first


def _add(counts: dict[int, int], mark: int, change: int) -> None:
    """Changes a mark's count, and drops one that reaches zero."""
    if count := counts.get(mark, 0) + change:
        counts[mark] = count
    else:
        del counts[mark]
