"""Gives freed memory back to the system when glibc's allocator would sit on it.

glibc keeps each hole among blocks in use for a later block that fits. When entries change size none
does, and the holes would stay resident beside a full cache.
"""

import ctypes
import mmap
import platform
from typing import Final

_SLACK_SHARE: Final = 32
_LEAST_SLACK: Final = 2 << 20
_MOST_SLACK: Final = 32 << 20
"""The most free memory that is left untrimmed, which bounds the pause of one trim."""
_LOOKS_PER_SLACK: Final = 4
_BUFFERS: Final = 4
"""About how many buffers an answer passes through. If trimmed, they would be faulted in again."""

_GLIBC: Final = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def private_bytes() -> int:
    """Returns this process's resident bytes, less files and shared memory; or zero if unknown."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, shared = statm.read().split()[:3]
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def trim_heap() -> None:
    """Asks glibc to give its free pages back to the system. Does nothing under another libc."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)


class Trimmer:
    """Trims glibc's heap when resident memory has outgrown the store.

    Holes that the allocator reuses cause no trim.
    """

    def __init__(self) -> None:
        self._freed = self._arriving = 0
        self._least_beside = private_bytes()
        """The least memory that the process has held beside the store, since the last trim."""

    def offered(self, size: int) -> None:
        """Notes the size of an arriving answer, as an estimate of the next one's."""
        self._arriving = size

    def freed(self, size: int, used: int, capacity: int) -> None:
        """Notes that the store has freed `size` bytes and holds `used`, and trims if due."""
        self._freed += size
        slack = min(max(capacity // _SLACK_SHARE, _LEAST_SLACK), _MOST_SLACK)
        if self._freed < slack // _LOOKS_PER_SLACK or _GLIBC is None:
            return
        self._freed = 0
        beside = private_bytes() - used
        self._least_beside = min(self._least_beside, beside)
        # Free buffers are reused only while new answers are as large as the evicted ones.
        buffers = _BUFFERS * min(size, self._arriving)
        if beside - self._least_beside > max(slack, buffers):
            trim_heap()
            self._least_beside = private_bytes() - used
