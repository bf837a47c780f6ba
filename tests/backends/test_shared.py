"""The memory store over shared memory: what a reader finds, and the memory that it takes."""

import os
import random
import subprocess
import sys
from dataclasses import replace
from math import inf

import pytest

from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.shared.arena import shared_file
from infercache_backends.shared.layout import hash_of
from infercache_backends.shared.reader import SharedReader
from infercache_backends.shared.writer import SharedContents
from infercache_backends.store import Admission

MIB = 1 << 20


class Shared:
    def __init__(self, capacity):
        self.descriptor = shared_file()
        self.contents = SharedContents(self.descriptor)
        self.store = MemoryStore(capacity, contents=self.contents)
        self.reader = SharedReader(os.dup(self.descriptor))

    def resident(self):
        return os.fstat(self.descriptor).st_blocks * 512


@pytest.fixture
def share():
    made = []
    yield lambda capacity: made.append(Shared(capacity)) or made[-1]
    for each in made:
        each.contents.close()
        each.reader.close()


def entry(number, size=100):
    return Entry(number.to_bytes(16), "m", b"1", b"x" * size, 0.0, inf, inf, 1.0)


def as_read(stored):
    return stored and replace(stored, group="", generation=b"", attached=0)


def test_a_reader_finds_just_what_is_held_as_entries_of_all_sizes_come_and_go(share):
    rng, shared, kept = random.Random(0), share(1 << 30), {}
    sizes = [*range(40), *(int(1.03**power) for power in range(120, 400))]
    keys = [b"", *(rng.randbytes(rng.choice([1, 16, 16, 40])) for _ in range(2000))]
    for share_of_puts in (0.9, 0.05, 1, 0):
        for key in rng.sample(keys, len(keys)):
            if rng.random() < share_of_puts:
                times = [rng.uniform(1, 1e9) for _ in range(4)]
                body = rng.randbytes(rng.choice(sizes))
                kept[key] = Entry(key, rng.choice("abc"), b"1", body, *times, rng.randrange(9))
                shared.store.put(kept[key], 0)
            else:
                kept.pop(key, None)
                shared.store.delete(key)
        assert all(shared.store.get(key, 0) == kept.get(key) for key in keys)
        assert all(shared.reader.find(key) == as_read(kept.get(key)) for key in keys)
    assert (len(shared.store), shared.store.used) == (0, 0)


def test_entries_of_many_sizes_take_no_descriptors(share):
    shared = share(1 << 30)
    before = len(os.listdir("/proc/self/fd"))
    for number in range(100):
        shared.store.put(entry(number, int(1.1**number)), 0)
        assert shared.reader.find(entry(number).key)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_keys_with_one_hash_are_told_apart(share):
    seen, shared = {}, share(MIB)
    pairs = ((seen.setdefault(hash_of(n.to_bytes(16)), n), n) for n in range(10**7))
    first, second = (
        entry(n, size) for size, n in enumerate(next(p for p in pairs if p[0] != p[1]))
    )
    shared.store.put(first, 0)
    assert shared.reader.find(second.key) is None
    shared.store.put(second, 0)
    assert [shared.reader.find(each.key).body for each in (first, second)] == [b"", b"x"]


def test_a_reported_use_saves_an_entry_from_eviction(share):
    shared = share(4 * share(1).store.weight(116))
    for number in range(4):
        shared.store.put(entry(number), 0)
    shared.reader.find(entry(0).key)
    shared.store.count_uses([shared.reader.tag] * 2)
    shared.store.put(entry(4), 0)
    assert [n for n in range(5) if shared.reader.find(entry(n).key)] == [0, 2, 3, 4]
    shared.reader.find(entry(0).key)
    assert shared.reader.uses == 3


@pytest.mark.parametrize("successors", [0, 1])
def test_a_use_of_an_entry_that_has_gone_counts_for_no_other(share, successors):
    shared = share(MIB)
    shared.store.put(entry(0), 0)
    shared.reader.find(entry(0).key)
    shared.store.delete(entry(0).key)
    for number in range(successors):
        shared.store.put(entry(1 + number), 0)
    shared.store.count_uses([shared.reader.tag])
    assert shared.store.uses(entry(1).key) == successors


def test_no_write_is_refused_and_memory_follows_the_budget_as_sizes_shift(share):
    rng, shared, number = random.Random(0), share(16 * MIB), 0
    for low, high in ((21, 21.9), (8, 9), (6, 21.9), (14, 15)):
        written = 0
        while written < (4 if high == 9 else 48) * MIB:
            new, number = entry(number, int(2 ** rng.uniform(low, high))), number + 1
            assert shared.store.put(new, 0) is Admission.STORED
            written += new.size
        assert shared.resident() < shared.store.used + 4 * MIB
    shared.store.retire("m", None)
    shared.store.sweep(0, number)
    assert shared.resident() < 4 * MIB


_READER = """
import sys
from infercache_backends.shared.reader import SharedReader

reader, found = SharedReader(int(sys.argv[1])), 0
while found < 20_000:
    for number in range(50):
        if entry := reader.find(number.to_bytes(16)):
            assert entry.body == bytes([number, int(entry.cost)]) * int(entry.created)
            found += 1
"""


def test_a_reader_in_another_process_never_finds_a_torn_entry(share):
    rng, shared = random.Random(0), share(MIB)
    command = [sys.executable, "-c", _READER, str(shared.descriptor)]
    with subprocess.Popen(command, pass_fds=[shared.descriptor]) as reading:
        while reading.poll() is None:
            number, mark, pairs = rng.randrange(50), rng.randrange(256), rng.choice([9, 15_000])
            body = bytes([number, mark]) * pairs
            shared.store.put(Entry(number.to_bytes(16), "m", b"1", body, pairs, inf, inf, mark), 0)
    assert reading.returncode == 0
