"""One process's view of the shared file: words and bytes by address."""

import mmap
import os
from typing import Final

from mypy_extensions import i64

from infercache_backends.shared.layout import (
    BUCKETS,
    EXTENTS,
    FILE_BYTES,
    IN_REGION,
    REGION_BITS,
    REGIONS,
    WORD,
)

_LEAST_WINDOW: Final = 1 << 20


def shared_file(size: int = FILE_BYTES) -> int:
    """A descriptor of zeroed memory that has no name, and is gone with its last holder."""
    descriptor = os.memfd_create("infercache")
    try:
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class Window:
    """The start of one region, mapped."""

    def __init__(self, descriptor: int, region: i64, size: i64, access: int) -> None:
        self.size = size
        self.bytes = mmap.mmap(descriptor, size, access=access, offset=region << REGION_BITS)
        self.words = memoryview(self.bytes).cast("q")


class Arena:
    """Maps each region when it is first used, and again when it has outgrown its window."""

    def __init__(self, descriptor: int, access: int) -> None:
        self._descriptor = descriptor
        self._access = access
        self._is_open = True
        self._windows: list[Window | None] = [None] * REGIONS
        self._map(0, BUCKETS)

    def window(self, address: i64, size: i64) -> Window:
        """One that holds these bytes. IndexError if they have never been written."""
        region, end = address >> REGION_BITS, (address & IN_REGION) + size
        window = self._windows[region]
        if window is not None and end <= window.size:
            return window
        if not self._is_open or end > self.word(EXTENTS + WORD * region):
            raise IndexError("the address is beyond its region")
        return self._map(region, end)

    def word(self, address: i64) -> i64:
        word: i64 = self.window(address, WORD).words[(address & IN_REGION) >> 3]
        return word

    def set_word(self, address: i64, word: i64) -> None:
        self.window(address, WORD).words[(address & IN_REGION) >> 3] = word

    def read(self, address: i64, size: i64) -> bytes:
        start = address & IN_REGION
        return self.window(address, size).bytes[start : start + size]

    def write(self, address: i64, data: bytes) -> None:
        start, size = address & IN_REGION, len(data)
        self.window(address, size).bytes[start : start + size] = data

    def copy(self, source: i64, target: i64, size: i64) -> None:
        """To a lower address in the same region."""
        self.window(source, size).bytes.move(target & IN_REGION, source & IN_REGION, size)

    def extend(self, end: i64) -> None:
        """Makes a region usable up to this address."""
        extent = EXTENTS + WORD * (end >> REGION_BITS)
        if end & IN_REGION > self.word(extent):
            self.set_word(extent, end & IN_REGION)

    def release(self, start: i64) -> None:
        """Gives the whole pages of a region from this address on back to the system."""
        window = self._windows[start >> REGION_BITS]
        first = -(-(start & IN_REGION) // mmap.PAGESIZE) * mmap.PAGESIZE
        if window is not None and first < window.size:
            window.bytes.madvise(mmap.MADV_REMOVE, first, window.size - first)

    def close(self) -> None:
        if self._is_open:
            self._is_open, self._windows = False, [None] * REGIONS
            os.close(self._descriptor)

    def _map(self, region: i64, end: i64) -> Window:
        size: i64 = _LEAST_WINDOW
        while size < end:
            size *= 2
        window = self._windows[region] = Window(self._descriptor, region, size, self._access)
        return window
