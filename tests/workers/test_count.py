"""How many workers a setting means on a given machine."""

import pytest

from infercache.app.workers import memory
from infercache.capacity.machine import Memory, usable_cpus
from infercache.config.loader import load_settings
from infercache.errors import ConfigError

GIB = 1 << 30
V1 = {"cpu/cpu.cfs_period_us": "100000"}


def settings(workers, *more):
    return load_settings({"upstream": ["triton:8001"], "workers": workers}, dict(more))


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("3:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, 8),
    ],
)
def test_the_cpus_are_the_affinity_or_the_quota(tmp_path, monkeypatch, own, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == expected


@pytest.mark.parametrize(("limit", "expected"), [(64 * GIB, 32), (GIB, 5), (GIB // 3, 1)])
def test_auto_takes_no_more_cpus_than_there_is_memory_for(monkeypatch, limit, expected):
    monkeypatch.setattr(memory, "usable_cpus", lambda: 32)
    monkeypatch.setattr(memory, "read_memory", lambda: Memory(limit, limit))
    assert memory.count_workers(settings("Auto")) == expected


def test_too_little_memory_is_an_error_that_says_how_to_get_more(monkeypatch):
    monkeypatch.setattr(memory, "read_memory", lambda: Memory(GIB // 2, GIB // 2))
    assert memory.count_workers(settings("3")) == 3
    with pytest.raises(ConfigError, match=r"need about 576 ?MiB.*raise its memory limit"):
        memory.count_workers(settings("4"))


@pytest.mark.parametrize("workers", ["0", "-1", "2.5", "many", "257", "true"])
def test_any_other_value_is_refused(workers):
    with pytest.raises(ConfigError, match="must be auto, or a whole number from 1 to 256"):
        settings(workers)
