"""Reads how much memory and how many CPUs this process may use, in its container or machine."""

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_QUOTA_FILES = (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]))


class Memory(NamedTuple):
    """The most memory that this process may have, and how much is still free, in bytes."""

    limit: int
    available: int


def read_memory(root: Path = Path("/")) -> Memory:
    """Returns the tightest of the machine's and the cgroups' figures for memory."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    readings = [Memory(total, total)]
    with contextlib.suppress(OSError, KeyError, ValueError):
        counters = _read_counters(root / "proc/meminfo")
        readings = [Memory(counters["MemTotal:"] << 10, counters["MemAvailable:"] << 10)]
    for mount, limit_file, usage_file, reclaimable in _CGROUP_FILES:
        for folder in _own_cgroups(root, mount):
            with contextlib.suppress(OSError, ValueError):  # "max" is no number, and no limit
                limit, usage = (
                    int((folder / name).read_text()) for name in (limit_file, usage_file)
                )
                usage -= _read_counters(folder / "memory.stat").get(reclaimable, 0)
                readings.append(Memory(limit, limit - usage))
    return Memory(min(r.limit for r in readings), min(r.available for r in readings))


def usable_cpus(root: Path = Path("/")) -> int:
    """Returns how many CPUs this process may run on, or its cgroup's quota if that is less."""
    counts = [_schedulable_cpus()]
    for mount, files in _QUOTA_FILES:
        for folder in _own_cgroups(root, mount):
            with contextlib.suppress(OSError, ValueError):  # "max" is no number, and no quota
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                counts += [max(1, quota // period)] if quota > 0 else []
    return min(counts)


def _schedulable_cpus() -> int:
    """Returns how many CPUs the system may run this process on. Only Linux can restrict that."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _own_cgroups(root: Path, controller: str) -> list[Path]:
    """Returns the folders of this process's cgroup and of those above it.

    In a container, the top one is the process's own.
    """
    mount = root / "sys/fs/cgroup" / controller
    folders = [mount]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                folders += [mount / each for each in (own, *own.parents)]
    return folders


def _read_counters(path: Path) -> dict[str, int]:
    """Reads a file with a name and a number on each line, such as /proc/meminfo."""
    lines = (line.split() for line in path.read_text().splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) > 1}
