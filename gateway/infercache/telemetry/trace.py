"""A bounded record of lookups, for advice to be simulated from. It holds no key and no content.

Keys are sampled by their hash, so that each is seen always or never (as in SHARDS). It starts with
all of them, and halves the sample whenever it is full.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i32, i64

TRACE_LENGTH: Final = 1 << 18
LEVELS: Final = 10
"""How often the sample can be halved. After that, one key in 2 ** LEVELS is sampled."""
MODEL_BITS: Final = 12
"""A mark is, from the top: the key's sampling bits, more of the key, a bit for a row, the model."""
ROW_BIT: Final = 1 << MODEL_BITS
_SAMPLING_SHIFT: Final = MODEL_BITS + 1 + 38
_LARGEST: Final = (1 << 31) - 1

Lookups = tuple[list[int], list[int], list[float]]
"""Marks; the bytes of each answer, or 0 if it could not be stored; and times."""


class Trace:
    """A fixed-size sample of lookups. Its memory is taken at the start, so that it never grows."""

    def __init__(self, length: int) -> None:
        self.level: i64 = 0
        self.count: i64 = 0
        self._marks = vec[i64]([0] * length)
        self._sizes = vec[i32]([0] * length)
        self._times = vec[float]([0.0] * length)

    @property
    def is_full(self) -> bool:
        return self.count == len(self._marks)

    def mark(self, key: bytes, model: i64) -> i64:
        """Packs a key's bits and a model's number into a mark, or returns -1 if not sampled.

        `model` may have the ROW_BIT.
        """
        mark: i64 = 0
        for at in range(1, 7):
            mark = mark << 8 | key[at]
        mark = mark << MODEL_BITS + 1 | model
        return mark if self._takes(mark) else -1

    def add(self, mark: i64, size: i64, when: float) -> None:
        """Records a lookup if its key is sampled, and halves the sample first if it is full."""
        while self.is_full and self.level < LEVELS:
            self._halve()
        if not self.is_full and self._takes(mark):
            self._marks[self.count], self._times[self.count] = mark, when
            self._sizes[self.count] = i32(min(size, _LARGEST))
            self.count += 1

    def lookups(self, start: int = 0, stop: int = TRACE_LENGTH) -> Lookups:
        """Returns the lookups that are recorded from position `start` to `stop`."""
        places = range(start, min(stop, self.count))
        marks: list[int] = [self._marks[at] for at in places]
        sizes: list[int] = [self._sizes[at] for at in places]
        return marks, sizes, [self._times[at] for at in places]

    def absorb(self, lookups: Lookups, models: list[int]) -> None:
        """Adds another process's lookups. `models` maps its model numbers to this process's."""
        marks, sizes, times = lookups
        for at, mark in enumerate(marks):
            self.add(mark & -ROW_BIT | models[mark & ROW_BIT - 1], sizes[at], times[at])

    def _takes(self, mark: i64) -> bool:
        """Whether a mark's key is sampled at the current level."""
        return not mark >> _SAMPLING_SHIFT + LEVELS - self.level

    def _halve(self) -> None:
        """Halves the sampling rate, and drops the lookups that are no longer sampled."""
        self.level += 1
        kept: i64 = 0
        for at in range(self.count):
            if self._takes(self._marks[at]):
                self._marks[kept], self._sizes[kept] = self._marks[at], self._sizes[at]
                self._times[kept] = self._times[at]
                kept += 1
        self.count = kept
