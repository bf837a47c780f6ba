"""Maps the shared file into one process, and reads and writes its words and bytes by address."""

import ctypes
import errno
import mmap
import os
from typing import Any, Final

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
_MAP_FAILED: Final = ctypes.c_void_p(-1).value
# Linux's numbers. Python has these names only if the system that it was built on had them.
_MFD_CLOEXEC: Final = 1
_MADV_REMOVE: Final = 9
_LIBC: Final[Any] = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_LIBC.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def shared_file(size: int = FILE_BYTES) -> int:
    """Creates a nameless file of zeroed memory, and returns its descriptor.

    The file is freed when its last holder closes it. Unlike one in /dev/shm, it has no small limit
    past which a write is a SIGBUS.
    """
    # Through libc, because conda-forge's Python is built for an old one and has no os.memfd_create.
    if not hasattr(_LIBC, "memfd_create"):
        raise OSError(errno.ENOSYS, "the C library has no memfd_create")
    descriptor: int = _LIBC.memfd_create(b"infercache", _MFD_CLOEXEC)
    if descriptor < 0:
        raise _libc_error()
    try:
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def can_release_pages() -> bool:
    """Tries whether this system takes back the pages of a shared file. gVisor does not.

    Raises OSError if it cannot make or map such a file at all.
    """
    arena = Arena(shared_file(), mmap.PROT_READ | mmap.PROT_WRITE)
    released = arena.release(0)
    arena.close()
    return released


def _libc_error() -> OSError:
    """Returns the error of the call to libc that has just failed."""
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


class Window:
    """A memory map of the start of one region.

    It calls libc directly, because each of Python's own maps would hold a descriptor.
    """

    def __init__(self, descriptor: int, region: i64, size: i64, protection: int) -> None:
        self.size = size
        self._start: int = _LIBC.mmap(
            None, size, protection, mmap.MAP_SHARED, descriptor, region << REGION_BITS
        )
        if self._start == _MAP_FAILED:
            raise _libc_error()
        self.bytes = memoryview((ctypes.c_char * size).from_address(self._start)).cast("B")
        self.words = self.bytes.cast("q")

    def release_from(self, offset: i64) -> bool:
        """Frees the pages from `offset` to the window's end. Returns whether the system did so."""
        result: int = _LIBC.madvise(self._start + offset, self.size - offset, _MADV_REMOVE)
        return result == 0

    def unmap(self) -> None:
        self.words.release()
        self.bytes.release()
        _LIBC.munmap(self._start, self.size)


class Arena:
    """One process's view of the shared file.

    Each region is mapped when it is first used, and again when it has outgrown its window.
    """

    def __init__(self, descriptor: int, protection: int) -> None:
        self._descriptor = descriptor
        self._protection = protection
        self._is_open = True
        self._windows: list[Window | None] = [None] * REGIONS
        self._map(0, BUCKETS)

    def window(self, address: i64, size: i64) -> Window:
        """Returns a window that covers these bytes. Raises IndexError if none were written."""
        region, end = address >> REGION_BITS, (address & IN_REGION) + size
        window = self._windows[region]
        if window is not None and end <= window.size:
            return window
        if not self._is_open or end > self.word(EXTENTS + WORD * region):
            raise IndexError("the address is beyond its region")
        return self._map(region, end)

    def word(self, address: i64) -> i64:
        """Reads the 64-bit integer at an address."""
        word: i64 = self.window(address, WORD).words[(address & IN_REGION) >> 3]
        return word

    def set_word(self, address: i64, word: i64) -> None:
        self.window(address, WORD).words[(address & IN_REGION) >> 3] = word

    def read(self, address: i64, size: i64) -> bytes:
        start = address & IN_REGION
        return self.window(address, size).bytes[start : start + size].tobytes()

    def write(self, address: i64, data: bytes) -> None:
        start, size = address & IN_REGION, len(data)
        self.window(address, size).bytes[start : start + size] = data

    def copy(self, source: i64, target: i64, size: i64) -> None:
        """Copies `size` bytes to a lower address in the same region."""
        view, start, to = self.window(source, size).bytes, source & IN_REGION, target & IN_REGION
        view[to : to + size] = view[start : start + size]

    def extend(self, end: i64) -> None:
        """Makes a region usable up to this address."""
        extent = EXTENTS + WORD * (end >> REGION_BITS)
        if end & IN_REGION > self.word(extent):
            self.set_word(extent, end & IN_REGION)

    def release(self, start: i64) -> bool:
        """Gives the whole pages of a region from this address on back to the system.

        Returns whether it did, after which they read as zeros. It refuses locked pages, for one.
        """
        window = self._windows[start >> REGION_BITS]
        first = -(-(start & IN_REGION) // mmap.PAGESIZE) * mmap.PAGESIZE
        return window is not None and first < window.size and window.release_from(first)

    def close(self) -> None:
        if self._is_open:
            windows, self._windows, self._is_open = self._windows, [None] * REGIONS, False
            for window in filter(None, windows):
                window.unmap()
            os.close(self._descriptor)

    def _map(self, region: i64, end: i64) -> Window:
        """Maps a region at least up to offset `end`, in place of its smaller window."""
        size: i64 = _LEAST_WINDOW
        while size < end:
            size *= 2
        window = Window(self._descriptor, region, size, self._protection)
        if (smaller := self._windows[region]) is not None:
            smaller.unmap()
        self._windows[region] = window
        return window
