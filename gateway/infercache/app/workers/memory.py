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
from infercache_backends.shared.arena import shared_file
from infercache_backends.shared.writer import SharedContents

_PROCESS_BYTES = 64 * MIB
"""About what each process takes beside the cache and the calls."""
_COPIES_IN_FLIGHT = 2


def count_workers(settings: Settings) -> int:
    """Returns how many processes serve clients. With 1, there is no supervisor.

    Raises ConfigError if the number that the settings give cannot run here.
    """
    wanted, limit = settings.workers, read_memory().limit
    if wanted == 1 or (wanted == "auto" and sys.platform != "linux"):
        return 1
    if sys.platform != "linux":
        raise ConfigError("workers: more than one needs Linux; set it to 1 or auto")
    local = settings.caches.local
    size = local.min_size if local.size == "auto" else local.size
    size *= "local" in settings.caches.tiers_in_use(settings.tiers)
    if wanted == "auto":
        # A container with no CPU limit may use all of a large machine's, but not all its memory.
        spare = limit - size
        spare -= min(spare // 2, _COPIES_IN_FLIGHT * settings.limits.bytes_in_flight)
        return max(1, min(usable_cpus(), spare // _PROCESS_BYTES - 1, MOST_WORKERS))
    if (needed := size + (wanted + 1) * _PROCESS_BYTES) > limit:
        raise ConfigError(
            f"workers: {wanted} workers and a shared cache of {format_size(size)} need about "
            f"{format_size(needed)}, but this machine or container has {format_size(limit)}; "
            "shared memory counts against that, so raise its memory limit, or lower workers or "
            "caches.local.size"
        )
    return wanted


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
            raise ConfigError(
                f"workers: cannot make the shared memory that they need ({error.strerror}); lift "
                "the limits on file size and address space (ulimit -f and -v, LimitFSIZE, "
                "LimitAS), allow memfd_create, or set workers to 1"
            ) from None
        self.counters = [SharedCounters(memory, workers, number) for number in range(workers)]

    def close(self) -> None:
        self.contents.close()
        os.close(self.counters_descriptor)
