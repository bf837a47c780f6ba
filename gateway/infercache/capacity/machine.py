"""The memory and the CPUs that this process may have, in its container or machine."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_QUOTA_FILES = (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]))


class Memory(NamedTuple):
    """In bytes: the most that this process may have, and what is still free."""

    limit: int
    available: int


def read_memory(root: Path = Path("/")) -> Memory:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    readings = [Memory(total, total)]
    with contextlib.suppress(OSError, KeyError, ValueError):
        figures = _figures(root / "proc/meminfo")
        readings = [Memory(figures["MemTotal:"] << 10, figures["MemAvailable:"] << 10)]
    for mount, limit_file, usage_file, reclaimable in _CGROUP_FILES:
        for folder in _own_cgroups(root, mount):
            with contextlib.suppress(OSError, ValueError):  # "max" is no number, and no limit
                limit, usage = (
                    int((folder / name).read_text()) for name in (limit_file, usage_file)
                )
                usage -= _figures(folder / "memory.stat").get(reclaimable, 0)
                readings.append(Memory(limit, limit - usage))
    return Memory(min(r.limit for r in readings), min(r.available for r in readings))


def usable_cpus(root: Path = Path("/")) -> int:
    """Those that it may run on, or its cgroup's quota in whole CPUs if that is less."""
    counts = [len(os.sched_getaffinity(0))]
    for mount, files in _QUOTA_FILES:
        for folder in _own_cgroups(root, mount):
            with contextlib.suppress(OSError, ValueError):  # "max" is no number, and no quota
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                counts += [max(1, quota // period)] if quota > 0 else []
    return min(counts)


def _own_cgroups(root: Path, controller: str) -> list[Path]:
    """This process's group and those above it. In a container, the top one is its own."""
    mount = root / "sys/fs/cgroup" / controller
    folders = [mount]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                folders += [mount / each for each in (own, *own.parents)]
    return folders


def _figures(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1}
