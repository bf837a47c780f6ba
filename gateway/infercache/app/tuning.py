"""Tunes a process that does nothing but serve: its descriptors, allocator and collector."""

import contextlib
import ctypes
import gc
import platform
import resource
import time

from infercache.telemetry.logs import log
from infercache_backends.memory.trimming import trim_heap

_OTHER_DESCRIPTORS = 512
"""The descriptors kept for upstreams, stores, the other ports, and clients being sent away."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20
_SPARE_HEAP = 128 << 20
_TRIM_SECONDS, _TRIM_SHARE = 1.0, 0.005


def allow_descriptors(connections: int) -> None:
    """Raises the limit on open files, which is often 1,024, to leave room for `connections`."""
    needed = connections + _OTHER_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    wanted = max(soft, needed) if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        soft = wanted
    if soft < needed:
        log.warning(
            "too few file descriptors for limits.connections",
            allowed=soft,
            needed=needed,
            hint="raise the hard limit (ulimit -Hn, LimitNOFILE), or lower limits.connections",
        )


class HeapTrimmer:
    """Returns freed memory to the system, as each worker would otherwise keep its own peak."""

    def __init__(self) -> None:
        self._next_trim = 0.0

    def trim_if_due(self) -> None:
        """Trims at most once a second, and less often if trimming is slow."""
        if (began := time.monotonic()) >= self._next_trim:
            trim_heap()
            self._next_trim = began + max(_TRIM_SECONDS, (time.monotonic() - began) / _TRIM_SHARE)


def tune_process() -> None:
    """Tunes the allocator and the collector for serving. Call it once, after start-up."""
    if platform.libc_ver()[0] == "glibc":
        # Else a large message's buffers go back to the kernel, and the next faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _SPARE_HEAP)
    gc.freeze()  # or each full collection walks every imported module too
