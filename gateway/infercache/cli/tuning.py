"""Settings for a process that does nothing but serve: its descriptors, allocator and collector."""

import asyncio
import contextlib
import ctypes
import gc
import platform
import resource

from infercache.telemetry.logs import log

_OTHER_DESCRIPTORS = 512
"""For upstreams, stores, the other ports, and clients that are being sent away."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20
_SPARE_HEAP = 128 << 20

_TICK_SECONDS = 0.5
MOST_UNFROZEN = 10_000
TICKS_BETWEEN_THAWS = 1200
_GROWTH_TO_THAW = 1.05


def allow_descriptors(connections: int) -> None:
    """Raises the limit on open files, which is often 1,024, so that ours is reached first."""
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


def tune_process() -> None:
    """Call it once, in the loop that serves."""
    if platform.libc_ver()[0] == "glibc":
        # Else a large message's buffers go back to the kernel, and the next faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _SPARE_HEAP)
    gc.freeze()  # or each full collection walks every imported module too
    _keep_ticking(Freezer(_peak_resident()))


class Freezer:
    """Keeps stored entries out of the cycle collector's sight, so that its pauses stay short.

    The store frees its entries by reference count, which works on frozen objects too. A cycle that
    is frozen and then dropped waits for a thaw: one long collection, made only if memory has grown.
    """

    def __init__(self, peak_resident: int) -> None:
        self._peak_at_thaw = peak_resident
        self._ticks = 0

    def tick(self, peak_resident: int) -> None:
        self._ticks += 1
        has_grown = peak_resident > self._peak_at_thaw * _GROWTH_TO_THAW
        if has_grown and self._ticks >= TICKS_BETWEEN_THAWS:
            self._ticks, self._peak_at_thaw = 0, peak_resident
            gc.unfreeze()
        # Not gc.get_count(): it is net of frees, so it stands still while a full cache turns over.
        elif len(gc.get_objects()) <= MOST_UNFROZEN:
            return
        gc.collect()
        gc.freeze()


def _keep_ticking(freezer: Freezer) -> None:
    freezer.tick(_peak_resident())
    asyncio.get_running_loop().call_later(_TICK_SECONDS, _keep_ticking, freezer)


def _peak_resident() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
