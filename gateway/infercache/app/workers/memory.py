"""Decides how many workers a gateway has, and makes the memory that they share."""

import mmap
import os
import sys

from infercache.capacity.machine import read_memory, usable_cpus
from infercache.config.caches import MIB
from infercache.config.settings import MOST_WORKERS, Settings
from infercache.config.units import format_size
from infercache.errors import ConfigError
from infercache.shared_counters import SharedCounters, counters_bytes
from infercache.telemetry.logs import log
from infercache_backends.shared.arena import can_release_pages, shared_file
from infercache_backends.shared.writer import SharedContents

_PROCESS_BYTES = 64 * MIB
"""About what each process takes beside the cache and the calls."""
_COPIES_IN_FLIGHT = 2


def count_workers(settings: Settings) -> int:
    """Returns how many processes serve clients. With 1, there is no supervisor.

    Raises ConfigError if the number that the settings give cannot run here.
    """
    wanted, limit = settings.workers, read_memory().limit
    if wanted == 1:
        return 1
    local = settings.caches.local
    size = local.min_size if local.size == "auto" else local.size
    size *= "local" in settings.caches.tiers_in_use(settings.tiers)
    if wanted == "auto":
        # A container with no CPU limit may use all of a large machine's, but not all its memory.
        spare = limit - size
        spare -= min(spare // 2, _COPIES_IN_FLIGHT * settings.limits.bytes_in_flight)
        count = max(1, min(usable_cpus(), spare // _PROCESS_BYTES - 1, MOST_WORKERS))
        if count > 1 and (why := _why_memory_cannot_be_shared()):
            log.warning("running one worker, because several cannot share memory here", why=why)
            return 1
        return count
    require_shared_memory(settings)
    if (needed := size + (wanted + 1) * _PROCESS_BYTES) > limit:
        raise ConfigError(
            f"workers: {wanted} workers and a shared cache of {format_size(size)} need about "
            f"{format_size(needed)}, but this machine or container has {format_size(limit)}; "
            "shared memory counts against that, so raise its memory limit, or lower workers or "
            "caches.local.size"
        )
    return wanted


def require_shared_memory(settings: Settings) -> None:
    """Raises ConfigError if the settings insist on several workers, and they cannot run here."""
    if settings.workers not in (1, "auto") and (why := _why_memory_cannot_be_shared()):
        raise _refusal(why)


def _why_memory_cannot_be_shared() -> str | None:
    """Tries the shared memory that workers need. Returns what is wrong, or None if it works."""
    if sys.platform != "linux":
        return "more than one needs Linux"
    try:
        if can_release_pages():
            return None
    except OSError as error:
        return _explain(error)
    # Each size of entry would keep the most memory that it has ever had.
    return (
        "this system never takes back freed shared memory (it refuses MADV_REMOVE, as gVisor "
        "does), so the cache would outgrow its size"
    )


def _explain(error: OSError) -> str:
    """Says that the system refused to make shared memory, and what the usual causes are."""
    return (
        f"cannot make the shared memory that workers need ({error.strerror}); lift the limits on "
        "file size and address space (ulimit -f and -v, LimitFSIZE, LimitAS), and allow "
        "memfd_create"
    )


def _refusal(why: str) -> ConfigError:
    return ConfigError(f"workers: {why}; to run as one process, set workers to 1 or auto")


class SharedMemory:
    """The shared cache and counters. Their files have no names, and so end with the processes."""

    def __init__(self, workers: int) -> None:
        """Makes the files, or raises ConfigError if the system refuses them."""
        self.workers = workers
        try:
            self.contents = SharedContents(shared_file())
            self.counters_descriptor = shared_file(counters_bytes(workers))
            memory = mmap.mmap(self.counters_descriptor, 0)
        except OSError as error:
            raise _refusal(_explain(error)) from None
        self.counters = [SharedCounters(memory, workers, number) for number in range(workers)]

    def close(self) -> None:
        self.contents.close()
        os.close(self.counters_descriptor)
