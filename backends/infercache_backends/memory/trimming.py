"""Gives freed memory back to the system when glibc's allocator would sit on it.

It keeps each hole among blocks in use for a later block that fits. When entries change size none
does, and the holes would stay resident beside a full cache.
"""

import ctypes
import mmap
import platform
from typing import Final

_SLACK_SHARE: Final = 32
_LEAST_SLACK: Final = 2 << 20
_MOST_SLACK: Final = 32 << 20
"""Bounds the pause of one trim."""
_LOOKS_PER_SLACK: Final = 4
_BUFFERS: Final = 4
"""An answer is in about this many on its way. Trimmed, they would be faulted in for the next."""

_GLIBC: Final = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def private_bytes() -> int:
    """This process's resident memory, less files and what it shares; zero if that is not told."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, shared = statm.read().split()[:3]
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def trim_heap() -> None:
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)


class Trimmer:
    """Trims when resident memory has outgrown the store. Holes that are reused cost nothing."""

    def __init__(self) -> None:
        self._freed = self._arriving = 0
        self._least_beside = private_bytes()
        """What the process has held beside the store, since the last trim."""

    def offered(self, size: int) -> None:
        """An answer of this size has come, and the next is taken to be like it."""
        self._arriving = size

    def freed(self, size: int, used: int, capacity: int) -> None:
        """The store has let go of `size` bytes, and holds `used`."""
        self._freed += size
        slack = min(max(capacity // _SLACK_SHARE, _LEAST_SLACK), _MOST_SLACK)
        if self._freed < slack // _LOOKS_PER_SLACK or _GLIBC is None:
            return
        self._freed = 0
        beside = private_bytes() - used
        self._least_beside = min(self._least_beside, beside)
        # Only while like replaces like: otherwise nothing would reuse what is spared.
        buffers = _BUFFERS * min(size, self._arriving)
        if beside - self._least_beside > max(slack, buffers):
            trim_heap()
            self._least_beside = private_bytes() - used
