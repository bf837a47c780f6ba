"""Quotas, reserves, keep, pins and resizing in the memory store: by example, then at random."""

import random
from math import inf

import pytest

from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.store import Admission, Quota


def entry(group, number, *, size=100, until=inf, cost=1.0):
    return Entry(f"{group}{number:04}".encode(), group, b"1", bytes(size), 0.0, until, until, cost)


def weight_of(entry):
    return MemoryStore(1).weight(entry.size)


WEIGHT = weight_of(entry("a", 0))


def store_of(entries, **quotas):
    store = MemoryStore(entries * WEIGHT, max_entry_share=1)
    for group, quota in quotas.items():
        store.set_quota(group, quota)
    return store


def fill(store, group, count, **options):
    offered = (store.put(entry(group, number, **options), 0) for number in range(count))
    return sum(admission is Admission.STORED for admission in offered)


def test_a_popular_entry_is_not_evicted_for_having_a_quota():
    store, popular = store_of(4, a=Quota(max_entries=9)), entry("a", 0)
    store.put(popular, 0)
    for number in range(50):
        assert [store.get(popular.key, 0) for _ in range(3)] == [popular] * 3
        store.put(entry("b", number), 0)


def test_keep_borrows_no_reserve():
    store = store_of(10, a=Quota(keep=True), b=Quota(reserve=4 * WEIGHT))
    assert fill(store, "a", 20) == 6
    assert fill(store, "b", 4) == 4
    assert store.evictions == 0


def test_a_pin_finds_room_in_a_store_that_keep_has_filled():
    store = store_of(4, a=Quota(keep=True))
    fill(store, "a", 4)
    store.pin(entry("b", 0).key)
    assert fill(store, "b", 2) == 1


def test_a_pin_that_cannot_fit_evicts_nothing():
    store, huge = store_of(4), entry("b", 0, size=4 * WEIGHT)
    fill(store, "a", 4)
    store.pin(huge.key)
    assert (store.put(huge, 0), len(store)) == (Admission.TOO_LARGE, 4)


@pytest.mark.parametrize("keep", [False, True])
def test_an_expired_entry_makes_room_within_a_quota(keep):
    store = store_of(9, a=Quota(max_entries=2, keep=keep))
    store.put(entry("a", 0), 0)
    store.put(entry("a", 1, until=5, cost=9), 0)
    assert (store.put(entry("a", 2), 5), store.evictions) == (Admission.STORED, 0)


def test_a_lowered_quota_is_swept_down_to():
    store = store_of(9, a=Quota(max_entries=8, keep=True))
    fill(store, "a", 8)
    store.set_quota("a", Quota(max_entries=3, keep=True))
    assert (store.sweep(0, 99), len(store)) == (False, 3)


QUOTAS = {
    "free": Quota(),
    "few": Quota(max_entries=3),
    "small": Quota(max_size=6 * WEIGHT, reserve=2 * WEIGHT),
    "reserved": Quota(reserve=7 * WEIGHT),
    "kept": Quota(max_entries=8, keep=True),
}


@pytest.mark.parametrize("seed", range(20))
def test_random_operations_keep_every_promise(seed):
    rng, store = random.Random(seed), store_of(30, **QUOTAS)
    answers, pinned, now = {}, set(), 0

    def unpinned(entries, group):
        return [e for e in entries.values() if e.group == group and e.key not in pinned]

    for _ in range(500):
        group = rng.choice(list(QUOTAS))
        size, until = rng.choice([0, 100, 350, 700]), rng.choice([inf, inf, now + 9])
        new = entry(group, rng.randrange(12), size=size, until=until, cost=rng.random())
        actions = ["put", "get", "pin", "unpin", "retire", "resize", "wait"]
        (action,) = rng.choices(actions, [30, 30, 2, 6, 1, 1, 2])
        may_force = action == "resize" or (action == "put" and new.key in pinned)
        match action:
            case "put":
                answers.pop(new.key, None)
                if store.put(new, now) is Admission.STORED:
                    answers[new.key] = new
                else:
                    assert new.key not in pinned
            case "get":
                assert store.get(new.key, now) == answers.get(new.key)
            case "pin" if len(pinned) < 3:
                store.pin(new.key)
                pinned.add(new.key)
            case "unpin" if new.key in pinned:
                store.unpin(new.key, now)
                pinned.remove(new.key)
                if store.peek(new.key, now) is None:
                    answers.pop(new.key, None)
            case "retire":
                store.retire(group, None)
                answers = {k: e for k, e in answers.items() if e.group != group}
            case "resize":
                store.capacity = rng.randint(14, 40) * WEIGHT
                assert not store.sweep(now, 1000)
            case "wait":
                now += 3
                answers = {k: e for k, e in answers.items() if now < e.keep_until}

        found = {k: e for k in answers if (e := store.peek(k, now))}
        assert all(each == answers[each.key] for each in found.values())
        assert pinned.isdisjoint(answers.keys() - found.keys())
        assert sum(map(weight_of, found.values())) <= store.used <= store.capacity
        for name, quota in QUOTAS.items():
            before, after = unpinned(answers, name), unpinned(found, name)
            used = sum(map(weight_of, after))
            assert len(after) <= quota.max_entries
            assert used <= quota.max_size
            if len(after) < len(before) and not may_force:
                assert not quota.keep
                assert name == group or used >= quota.reserve
        answers = found

    assert not store.sweep(now, 1000)
    assert (len(store), store.used) == (len(answers), sum(map(weight_of, answers.values())))
