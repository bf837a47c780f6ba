"""TTLs that grow, and a budget that moves."""

import pytest
from grpc import StatusCode

from infercache.capacity.machine import Memory, read_memory
from infercache.capacity.sizing import Ghosts, Sizing
from infercache.config.caches import MIB, LocalSettings
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_protos import admin
from tests.capacity.calls import ask, cached, pin, requests, send
from tests.support.harness import Harness, request_for
from tests.support.scripted import Step, until

GROWING = {"ttl": "100s", "max_ttl": "500s", "verify_every": "never"}


async def test_a_ttl_grows_only_while_the_answer_is_unchanged(upstream):
    async with Harness(upstream, rule=GROWING) as harness:
        await send(harness, [request_for()] * 3)
        # Each hit comes at 80% of the TTL that is due, so it would be a miss under the one before.
        for calls, ttl in enumerate((100, 200, 400, 500, 500), start=2):
            harness.clock.advance(ttl * 0.8)
            if calls == 6:
                upstream.weights = b"w2:"
            assert (await harness.infer()).status == "hit"
            await harness.filled()
            assert len(upstream.inferences) == calls
        assert (await harness.infer()).output == b"w2:x"
        harness.clock.advance(101)
        assert (await harness.infer()).status == "miss"


@pytest.mark.parametrize("rows", [False, True])
async def test_a_refresh_that_fails_is_not_sent_again_on_every_hit(upstream, rows):
    upstream.weights, upstream.models["m"].config = b"", {"max_batch_size": 8}
    async with Harness(upstream, rule=GROWING | {"rows": rows}) as harness:
        await harness.infer()
        await send(harness, [request_for()] * 3)
        upstream.script(*[Step(code=StatusCode.INVALID_ARGUMENT)] * 9)
        for seconds, calls in [(80, 2), (1, 2), (1, 2), (4, 3)]:
            harness.clock.advance(seconds)
            assert (await harness.infer()).status == "hit"
            await harness.filled()
            assert len(upstream.inferences) == calls


async def test_an_unpopular_answer_is_left_to_expire(upstream):
    async with Harness(upstream, rule=GROWING) as harness:
        for seconds, status in [(0, "miss"), (80, "hit"), (21, "miss")]:
            harness.clock.advance(seconds)
            assert (await harness.infer()).status == status


async def test_resize_takes_effect_live_and_spares_pins(upstream):
    async with Harness(upstream, caches={"local": {"size": "16KiB"}}) as harness:
        batch = requests("m", 20)
        await ask(harness, "Resize", admin.ResizeRequest(bytes=MIB))
        await pin(harness, batch[0])
        await send(harness, batch)
        assert all(await cached(harness, batch))
        for size, words in [(8 << 10, "give at least"), (1 << 60, "larger than the memory")]:
            assert words in (await ask(harness, "Resize", admin.ResizeRequest(bytes=size))).details
        await ask(harness, "Resize", admin.ResizeRequest(bytes=16 << 10))
        await until(lambda: harness.memory_used() <= 16 << 10)
        assert await cached(harness, batch[:1]) == [True]


class Auto:
    """A store under `size: auto`, between 1MiB and 4MiB."""

    def __init__(self):
        ghosts = Ghosts()
        self.store, self.available = MemoryStore(MIB, turnover=ghosts), 6 * MIB
        settings = LocalSettings(size="auto", min_size=MIB)
        self.sizing = Sizing(self.store, settings, ghosts, lambda: Memory(8 * MIB, self.available))

    def serve(self, numbers, committed=0):
        for number in numbers:
            if not self.store.get(key := number.to_bytes(8), 0):
                self.store.put(Entry(key, "m", b"1", bytes(30_000), 0, 9, 9, 1), 0)
        self.sizing.adjust(committed)
        self.store.sweep(0, 1000)
        return self.store.capacity


def test_auto_grows_to_its_ceiling_only_while_evicted_keys_come_back():
    auto = Auto()
    assert auto.serve(range(1000, 2000)) == MIB
    sizes = [auto.serve([*range(auto.store.capacity // 20_000)] * 2) for _ in range(9)]
    assert (sizes[0], sizes[-2:]) == (1.25 * MIB, [4 * MIB] * 2)


def test_auto_keeps_to_its_bounds_and_shrinks_under_pressure():
    auto = Auto()
    auto.store.capacity = 7 * MIB
    assert auto.serve(range(200)) == 4 * MIB
    auto.available = MIB // 2
    assert 3 * MIB < auto.serve([]) < 4 * MIB
    assert [auto.serve([], committed=2 * MIB) for _ in range(5)][-1] == 2 * MIB
    assert [auto.serve([]) for _ in range(5)][-1] == MIB
    assert auto.store.used <= MIB


V2 = {"memory.max": 1000, "memory.current": 700, "memory.stat": "anon 1\ninactive_file 100"}
V1 = {
    "memory.limit_in_bytes": 1000,
    "memory.usage_in_bytes": 700,
    "memory.stat": "inactive_file 1\ntotal_inactive_file 100",
}


@pytest.mark.parametrize(
    ("own", "folder", "files", "expected"),
    [
        ("0::/", "", V2, (1000, 400)),
        ("0::/pod/app", "pod", V2, (1000, 400)),
        ("0::/", "", V2 | {"memory.max": "max"}, (8192, 2048)),
        ("4:memory:/docker/abc", "memory", V1, (1000, 400)),
        ("4:cpu,memory:/app", "memory/app", V1, (1000, 400)),
        ("4:memory:/", "memory", V1 | {"memory.limit_in_bytes": 1 << 62}, (8192, 2048)),
    ],
)
def test_the_tightest_of_the_cgroups_and_the_machine(tmp_path, own, folder, files, expected):
    contents = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    contents |= {"proc/self/cgroup": own, "proc/meminfo": "MemTotal: 8 kB\nMemAvailable: 2 kB"}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert read_memory(tmp_path) == expected
