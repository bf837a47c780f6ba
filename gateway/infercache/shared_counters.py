"""Keeps, in shared memory, the few numbers that workers must see of each other at once.

Each is one aligned word, so a worker that is killed leaves none half written.
"""

import mmap
from typing import Final, NamedTuple
from zlib import crc32

from xxhash import xxh3_64_intdigest

PORTS: Final = 2
_COLUMNS: Final = 512
_GAUGES: Final = 3 + 4 * PORTS
_PLACEMENTS: Final = 1 << 19
CREDENTIAL_WORDS: Final = 3 << 17
"""The words for `models/credentials.py`, which has room for about 130,000 notes in them."""
_WAYS: Final = 16
_ADDRESS_BITS: Final = 30
_IN_ADDRESS: Final = (1 << _ADDRESS_BITS) - 1


class Elsewhere:
    """What the gateway's other processes hold of a limit. For a lone process, that is nothing."""

    def add(self, amount: int, name: str = "") -> None:
        """Tells the others that this process holds this much more, in all and under a name."""

    def elsewhere(self, name: str = "") -> int:
        """Returns what the others hold, in all or under a name."""
        return 0


class Gauge(Elsewhere):
    """An amount of which each worker holds a part, in all and by name. Names may share a count."""

    def __init__(self, words: memoryview, workers: int, worker: int) -> None:
        self._words = words
        self._workers = workers
        self._worker = worker

    def add(self, amount: int, name: str = "") -> None:
        """Adds to this worker's part."""
        self._words[self._worker] += amount
        if name:
            self._words[self._column(name) + self._worker] += amount

    def elsewhere(self, name: str = "") -> int:
        """Returns what the other workers hold."""
        start = self._column(name) if name else 0
        held: list[int] = self._words[start : start + self._workers].tolist()
        return sum(held) - held[self._worker]

    def own(self) -> int:
        """Returns what this worker holds."""
        return self._words[self._worker]

    def clear(self) -> None:
        """Sets this worker's part to zero, in all and under every name."""
        for word in range(self._worker, len(self._words), self._workers):
            if self._words[word]:  # a page that was never used stays so
                self._words[word] = 0

    def _column(self, name: str) -> int:
        return (1 + crc32(name.encode()) % (_COLUMNS - 1)) * self._workers


class PortGauges(NamedTuple):
    """What one worker holds of a port's limits."""

    bytes: Gauge
    bytes_wanted: Gauge
    """The bytes needed by a call that the worker has had to refuse."""
    connections: Gauge
    connections_taken: Gauge
    """How many of the connections that the worker was handed it has dealt with."""


class Placements:
    """Which replica each sequence was last sent to. Each bucket keeps its latest few."""

    def __init__(self, words: memoryview) -> None:
        self._words = words

    def place(self, name: bytes, address: str) -> None:
        """Records that the sequence of this name was sent to this address."""
        start, tag = _bucket_and_tag(name)
        placement = tag << _ADDRESS_BITS | crc32(address.encode()) & _IN_ADDRESS
        # Each moves back a place, as far as the name's own earlier one.
        for word in range(start, start + _WAYS):
            self._words[word], placement = placement, self._words[word]
            if not placement or placement >> _ADDRESS_BITS == tag:
                return

    def find(self, name: bytes, addresses: list[str]) -> str | None:
        """Returns the one of these addresses to which the sequence was last sent, if any."""
        start, tag = _bucket_and_tag(name)
        for placement in self._words[start : start + _WAYS].tolist():
            if placement >> _ADDRESS_BITS == tag:
                for address in addresses:
                    if crc32(address.encode()) & _IN_ADDRESS == placement & _IN_ADDRESS:
                        return address
                break
        return None


def _bucket_and_tag(name: bytes) -> tuple[int, int]:
    hashed: int = xxh3_64_intdigest(name)
    return hashed % (_PLACEMENTS // _WAYS) * _WAYS, hashed >> 32


def private_credentials() -> memoryview:
    """Makes the words for a lone process's table of credentials. Unused pages take no memory."""
    return memoryview(mmap.mmap(-1, 8 * CREDENTIAL_WORDS)).cast("q")


def counters_bytes(workers: int) -> int:
    """Returns the size of the memory that `SharedCounters` needs for this many workers."""
    return 8 * (_PLACEMENTS + CREDENTIAL_WORDS + _GAUGES * _COLUMNS * workers)


class SharedCounters:
    """One worker's view of all the shared numbers: gauges, placements and credentials."""

    def __init__(self, memory: mmap.mmap, workers: int, worker: int) -> None:
        self.workers, self.worker = workers, worker
        words, size = memoryview(memory).cast("q"), _COLUMNS * workers
        starts = range(_PLACEMENTS + CREDENTIAL_WORDS, len(words), size)
        self._gauges = gauges = [Gauge(words[at : at + size], workers, worker) for at in starts]
        self.placements = Placements(words[:_PLACEMENTS])
        self.credentials = words[_PLACEMENTS : _PLACEMENTS + CREDENTIAL_WORDS]
        self.backlog, self.fills, self.abandoned_fills = gauges[:3]
        self.ports = [PortGauges(*gauges[at : at + 4]) for at in range(3, _GAUGES, 4)]

    def clear(self) -> None:
        """Gives back what the worker held, once it has ended."""
        for gauge in self._gauges:
            gauge.clear()
