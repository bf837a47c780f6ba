"""The memory store: each rule by example, then all of them under random operations."""

import gc
import random
import tracemalloc
from collections import Counter
from math import inf

import pytest

from infercache_backends.entry import Entry
from infercache_backends.memory.eviction import Gdsf
from infercache_backends.memory.slabs import LARGEST_PACKED
from infercache_backends.memory.slots import LARGEST_INT, new_slots
from infercache_backends.memory.store import MemoryStore
from infercache_backends.store import Admission


def entry(number, *, group="m", generation=b"1", size=100, until=inf, cost=1.0):
    return Entry(key(number), group, generation, bytes(size), 0.0, until, until, cost)


def key(number):
    return number.to_bytes(16)


def weight_of(entry):
    return MemoryStore(1).weight(entry.size)


WEIGHT = weight_of(entry(0))


def full_store(*entries):
    store = MemoryStore(sum(map(weight_of, entries)), max_entry_share=1)
    for each in entries:
        assert store.put(each, 0) is Admission.STORED
    return store


def held(store, now=0):
    return [number for number in range(100) if store.peek(key(number), now)]


def get_among_others(store, name, now):
    return store.get_many([b"absent", name, b""], now)[1]


@pytest.mark.parametrize("read", [MemoryStore.get, MemoryStore.peek, get_among_others])
def test_an_entry_is_returned_until_keep_until(read):
    stale = Entry(key(0), "m", b"1", b"body", 0, fresh_until=5, keep_until=10, cost=1)
    store = full_store(stale)
    assert read(store, key(0), 9.99) == stale
    assert read(store, key(0), 10) is None
    assert read(store, key(1), 0) is None


@pytest.mark.parametrize(
    ("read", "left"),
    [(MemoryStore.get, [0, 2]), (MemoryStore.peek, [1, 2]), (get_among_others, [0, 2])],
)
def test_only_get_counts_as_a_use(read, left):
    store = full_store(entry(0), entry(1))
    read(store, key(0), 0)
    store.put(entry(2), 0)
    assert (held(store), store.evictions) == (left, 1)


@pytest.mark.parametrize("lesser", [entry(1, cost=0.5), entry(1, size=2000)])
def test_cheap_and_large_entries_go_first(lesser):
    store = full_store(entry(0), lesser)
    store.put(entry(2), 0)
    assert held(store) == [0, 2]


def test_a_replacement_keeps_the_frequency():
    store = full_store(entry(0), entry(1))
    for number in (0, 0, 1):
        store.get(key(number), 0)
    store.put(entry(0), 0)
    store.put(entry(2), 0)
    assert held(store) == [0, 2]


def test_an_entry_too_large_removes_only_the_answer_that_it_supersedes():
    store = MemoryStore(4 * WEIGHT)
    assert [store.put(entry(number), 0) for number in (0, 1)] == [Admission.STORED] * 2
    assert store.put(entry(0, size=101), 0) is Admission.TOO_LARGE
    assert (held(store), store.used, store.evictions) == ([1], WEIGHT, 0)


def test_dead_and_expired_entries_go_before_live_ones():
    store = full_store(entry(0, cost=0.01), entry(1, until=5), entry(2, group="old"))
    store.retire("old", b"2")
    store.put(entry(3), 5)
    store.put(entry(4), 5)
    assert (held(store, 5), store.evictions) == ([0, 3, 4], 0)


def test_retiring_hides_at_once_and_sweeping_frees_in_batches():
    old = [entry(number) for number in range(2, 8)]
    store = full_store(entry(0, generation=b"2"), entry(1, group="other"), *old)
    store.retire("m", b"2")
    assert (held(store), len(store)) == ([0, 1], 8)
    assert store.usage() == {"m": (1, WEIGHT), "other": (1, WEIGHT)}
    assert (store.sweep(0, 3), len(store)) == (True, 5)
    assert (store.sweep(0, 3), len(store)) == (False, 2)


def test_a_retired_generation_that_returns_does_not_revive_its_entries():
    store = full_store(entry(0), entry(1))
    store.retire("m", b"2")
    store.retire("m", b"1")
    store.put(entry(1), 0)
    assert held(store) == [1]


@pytest.mark.parametrize(
    ("arguments", "named"), [((0,), "capacity"), ((9, 0), "share"), ((9, 1.5), "share")]
)
def test_senseless_limits_are_refused(arguments, named):
    with pytest.raises(ValueError, match=named):
        MemoryStore(*arguments)


def test_the_store_evicts_exactly_as_the_policy_alone_does():
    rng = random.Random(0)
    store, policy, items = MemoryStore(20 * WEIGHT), Gdsf(slots := new_slots()), {}
    for _ in range(5000):
        number = int(rng.expovariate(1 / 20))
        assert (store.get(key(number), 0) is not None) == (number in items)
        if number in items:
            policy.touch(items[number])
            continue
        store.put(entry(number), 0)
        if len(items) == 20:
            policy.evict(victim := policy.victim())
            items = {other: item for other, item in items.items() if item != victim}
        items[number] = slots.append()
        policy.add(items[number], WEIGHT, 1.0)


def test_churn_leaves_nothing_behind_even_without_the_cycle_collector():
    store = MemoryStore(50 * WEIGHT)

    def churn(numbers):
        for number in numbers:
            store.put(entry(0, until=1e9 + number), 0)
            store.put(entry(number, group=f"g{number}", generation=key(number), until=1e9), 0)
            if number % 3 == 0:
                store.delete(key(number))
            elif number % 3 == 1:
                store.retire(f"g{number}", b"next")
        return tracemalloc.get_traced_memory()[0]

    gc.disable()
    tracemalloc.start()
    try:
        settled = churn(range(1, 300))
        growth = churn(range(300, 1500)) - settled
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 20_000


def test_a_full_store_takes_no_more_as_it_turns_over():
    store = MemoryStore(1500 * WEIGHT)
    tracemalloc.start()
    try:
        for number in range(4500):
            store.put(entry(number), 0)
            if number == 1500:
                when_full = tracemalloc.get_traced_memory()[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A dict of the keys would take 110 kB more.
    assert peak - when_full < 20_000


def test_every_field_and_byte_comes_back_as_entries_of_all_sizes_come_and_go():
    rng, store, kept = random.Random(0), MemoryStore(1 << 30), {}
    sizes = [*range(40), *(int(1.03**power) for power in range(120, 360))]
    sizes += [LARGEST_PACKED + more for more in (-1, 0, 1)]
    keys = [b"", *(rng.randbytes(rng.choice([1, 16, 16, 40])) for _ in range(3000))]
    for share_of_puts in (0.9, 0.05, 1):
        for name in rng.sample(keys, len(keys)):
            if rng.random() < share_of_puts:
                body = rng.randbytes(rng.choice(sizes))
                times = [rng.uniform(1, 1e9) for _ in range(4)]
                group, attached = rng.choice("abc"), rng.randrange(9)
                kept[name] = Entry(name, group, group.encode(), body, *times, attached)
                store.put(kept[name], 0)
            else:
                kept.pop(name, None)
                store.delete(name)
        assert all(store.get(name, 0) == kept.get(name) for name in keys)
        assert store.get_many(keys, 0) == [kept.get(name) for name in keys]
        assert (len(store), store.used) == (len(kept), sum(map(weight_of, kept.values())))


def test_keys_with_one_hash_are_told_apart():
    seen = {}
    pairs = ((seen.setdefault(hash(key(n)) & LARGEST_INT, n), n) for n in range(10**7))
    first, second = next(pair for pair in pairs if pair[0] != pair[1])
    store = MemoryStore(9 * WEIGHT)
    store.put(entry(first, size=1), 0)
    assert store.get(key(second), 0) is get_among_others(store, key(second), 0) is None
    store.put(entry(second, size=2), 0)
    assert [len(store.get(key(number), 0).body) for number in (first, second)] == [1, 2]
    assert [len(each.body) for each in store.get_many([key(first), key(second)], 0)] == [1, 2]


def test_a_large_body_is_not_copied():
    large = entry(0, size=LARGEST_PACKED + 1)
    assert full_store(large).get(large.key, 0).body is large.body


def test_the_cycle_collector_sees_no_entry():
    store = MemoryStore(1 << 30)
    store.put(entry(0, size=4000), 0)  # makes the slabs up to that size
    gc.collect()
    before = len(gc.get_objects())
    for number in range(3000):
        store.put(entry(number, size=4000, until=9), 0)
    assert len(gc.get_objects()) - before < 100


def test_scattered_survivors_hold_only_their_own_memory():
    tracemalloc.start()
    try:
        store = MemoryStore(1 << 30)
        for number in range(8000):
            store.put(entry(number, size=300, until=inf if number % 20 == 0 else 5), 0)
        full = tracemalloc.get_traced_memory()[0]
        store.sweep(5, 8000)
        assert (len(store), store.peek(key(20), 5)) == (400, entry(20, size=300))
        assert tracemalloc.get_traced_memory()[0] < full / 7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(20))
def test_random_operations_keep_the_invariants(seed):
    rng = random.Random(seed)
    store = MemoryStore(rng.randint(8, 40) * WEIGHT)
    answers, now = {}, 0
    for _ in range(600):
        number, group = rng.randrange(40), rng.choice("abc")
        generation, evictions = rng.choice([b"1", b"2"]), store.evictions
        action = rng.choices(
            ["put", "get", "delete", "retire", "sweep", "wait"], [9, 6, 1, 1, 1, 2]
        )
        match action[0]:
            case "put":
                size = rng.choice([0, 100, 350, 1400])
                until = rng.choice([inf, now, now + rng.randint(1, 30)])
                new = entry(number, group=group, generation=generation, size=size, until=until)
                fits = weight_of(new) <= store.capacity / 4
                assert store.put(new, now) is (Admission.STORED if fits else Admission.TOO_LARGE)
                answers.pop(new.key, None)
                if fits and until > now:
                    assert store.peek(new.key, now) == new
                    answers[new.key] = new
            case "get":
                assert store.get(key(number), now) == answers.get(key(number))
            case "delete":
                store.delete(key(number))
                answers.pop(key(number), None)
            case "retire":
                store.retire(group, generation)
                answers = {
                    k: e
                    for k, e in answers.items()
                    if e.group != group or e.generation == generation
                }
            case "sweep":
                waste, limit = len(store) - len(answers), rng.randrange(4)
                assert store.sweep(now, limit) == (waste > limit)
                assert len(store) - len(answers) == max(0, waste - limit)
            case "wait":
                now += rng.randint(1, 5)
                answers = {k: e for k, e in answers.items() if now < e.keep_until}

        # Only the latest live answer is ever returned, and none is lost but by a counted eviction.
        found = {key(n): e for n in range(40) if (e := store.peek(key(n), now))}
        assert all(each == answers.get(each.key) for each in found.values())
        assert len(answers) - len(found) == store.evictions - evictions
        assert sum(map(weight_of, found.values())) <= store.used <= store.capacity
        answers = found

    assert not store.sweep(now, len(store))
    entries, weights = Counter(), Counter()
    for each in answers.values():
        entries[each.group] += 1
        weights[each.group] += weight_of(each)
    assert store.usage() == {group: (entries[group], weights[group]) for group in entries}
    assert (len(store), store.used) == (entries.total(), weights.total())
