"""The memory store: each rule by example, then all of them under random operations."""

import gc
import random
import tracemalloc
from collections import Counter
from math import inf

import pytest

from infercache_backends.entry import Entry
from infercache_backends.memory.eviction import Gdsf, Ranked
from infercache_backends.memory.store import MemoryStore, weight_of
from infercache_backends.store import Admission


def entry(number, *, group="m", generation=b"1", size=100, until=inf, cost=1.0):
    return Entry(key(number), group, generation, bytes(size), 0.0, until, until, cost)


def key(number):
    return number.to_bytes(16)


WEIGHT = weight_of(entry(0))


def full_store(*entries):
    store = MemoryStore(sum(map(weight_of, entries)), max_entry_share=1)
    for each in entries:
        assert store.put(each, 0) is Admission.STORED
    return store


def held(store, now=0):
    return [number for number in range(100) if store.peek(key(number), now)]


@pytest.mark.parametrize("read", [MemoryStore.get, MemoryStore.peek])
def test_an_entry_is_returned_until_keep_until(read):
    stale = Entry(key(0), "m", b"1", b"body", 0, fresh_until=5, keep_until=10, cost=1)
    store = full_store(stale)
    assert read(store, key(0), 9.99) is stale
    assert read(store, key(0), 10) is None
    assert read(store, key(1), 0) is None


@pytest.mark.parametrize(("read", "left"), [(MemoryStore.get, [0, 2]), (MemoryStore.peek, [1, 2])])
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
    store, policy, items = MemoryStore(20 * WEIGHT), Gdsf(), {}
    for _ in range(5000):
        number = int(rng.expovariate(1 / 20))
        assert (store.get(key(number), 0) is not None) == (number in items)
        if number in items:
            policy.touch(items[number])
            continue
        store.put(entry(number), 0)
        if len(items) == 20:
            victim = policy.evict()
            items = {other: item for other, item in items.items() if item is not victim}
        items[number] = Ranked()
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
        settled = churn(range(1, 1000))
        growth = churn(range(1000, 5000)) - settled
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 20_000


def test_a_full_store_takes_no_more_as_it_turns_over():
    store = MemoryStore(5000 * WEIGHT)
    tracemalloc.start()
    try:
        for number in range(15_000):
            store.put(entry(number), 0)
            if number == 5000:
                when_full = tracemalloc.get_traced_memory()[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The queue's sublists swell and split by 26 kB. A dict of the keys would take 450 kB more.
    assert peak - when_full < 50_000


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
                size = rng.choice([0, 100, 900, 4000])
                until = rng.choice([inf, now, now + rng.randint(1, 30)])
                new = entry(number, group=group, generation=generation, size=size, until=until)
                fits = weight_of(new) <= store.capacity / 4
                assert store.put(new, now) is (Admission.STORED if fits else Admission.TOO_LARGE)
                answers.pop(new.key, None)
                if fits and until > now:
                    assert store.peek(new.key, now) is new
                    answers[new.key] = new
            case "get":
                assert store.get(key(number), now) is answers.get(key(number))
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
        assert all(each is answers.get(each.key) for each in found.values())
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
