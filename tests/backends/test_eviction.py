"""The lazy queue against the definition of GDSF, worked out in full at every step."""

import random

import pytest

from infercache_backends.memory.eviction import MAX_MOVES, Gdsf
from infercache_backends.memory.slots import new_slots


@pytest.fixture
def slots():
    return new_slots()


@pytest.fixture
def policy(slots):
    return Gdsf(slots)


@pytest.fixture
def add(slots, policy):
    def add(size=1, cost=1.0):
        policy.add(slot := slots.append(), size, cost)
        return slot

    return add


def evict(policy):
    policy.evict(victim := policy.victim())
    return victim


@pytest.mark.parametrize("seed", range(20))
def test_the_victim_always_has_the_lowest_priority(policy, add, seed):
    rng = random.Random(seed)
    clock = 0.0
    worths, uses, priorities = {}, {}, {}
    for _ in range(1500):
        action = rng.choices(["add", "touch", "remove", "evict"], [4, 6, 1, 3])[0]
        if action == "add" or not priorities:
            size, cost = rng.randint(1, 100), rng.uniform(0.1, 2)
            item = add(size, cost)
            worths[item], uses[item] = cost / size, 1
            priorities[item] = clock + worths[item]
        elif action == "evict":
            lowest = min(priorities.values())
            clock = priorities.pop(evict(policy))
            assert clock == lowest == policy.clock
        elif action == "touch":
            policy.touch(item := rng.choice(list(priorities)))
            uses[item] += 1
            priorities[item] = clock + uses[item] * worths[item]
        else:
            policy.queue.remove(item := rng.choice(list(priorities)))
            del priorities[item]
        assert policy.queue.count == len(priorities)


def test_an_item_that_was_popular_long_ago_goes_in_the_end(policy, add):
    popular = add()
    for _ in range(9):
        policy.touch(popular)
    victims = []
    for _ in range(12):
        add()
        victims.append(evict(policy))
    assert victims.index(popular) == 9


def test_frequency_counts_even_at_no_cost(policy, add):
    used, unused = add(cost=0.0), add(cost=0.0)
    policy.touch(used)
    assert evict(policy) == unused


def test_one_eviction_moves_a_bounded_number_of_items_and_takes_the_least_used(policy, add):
    items = [add() for _ in range(4 * MAX_MOVES)]
    least_used = items[MAX_MOVES // 2]
    for item in items:
        for _ in range(1 if item == least_used else 2):
            policy.touch(item)

    assert evict(policy) == least_used
    assert policy.queue.first == items[MAX_MOVES]
