"""The lazy queue against the definition of GDSF, worked out in full at every step."""

import random

import pytest

from infercache_backends.memory.eviction import MAX_MOVES, Gdsf, Ranked


def add(policy, size=1, cost=1.0):
    item = Ranked()
    policy.add(item, size, cost)
    return item


@pytest.mark.parametrize("seed", range(20))
def test_the_victim_always_has_the_lowest_priority(seed):
    rng = random.Random(seed)
    policy, clock = Gdsf(), 0.0
    worths, uses, priorities = {}, {}, {}
    for _ in range(1500):
        action = rng.choices(["add", "touch", "remove", "evict"], [4, 6, 1, 3])[0]
        if action == "add" or not priorities:
            size, cost = rng.randint(1, 100), rng.uniform(0.1, 2)
            item = add(policy, size, cost)
            worths[item], uses[item] = cost / size, 1
            priorities[item] = clock + worths[item]
        elif action == "evict":
            lowest = min(priorities.values())
            clock = priorities.pop(policy.evict())
            assert clock == lowest == policy.clock
        elif action == "touch":
            policy.touch(item := rng.choice(list(priorities)))
            uses[item] += 1
            priorities[item] = clock + uses[item] * worths[item]
        else:
            policy.remove(item := rng.choice(list(priorities)))
            del priorities[item]
        assert len(policy) == len(priorities)


def test_an_item_that_was_popular_long_ago_goes_in_the_end():
    policy = Gdsf()
    popular = add(policy)
    for _ in range(9):
        policy.touch(popular)
    victims = []
    for _ in range(12):
        add(policy)
        victims.append(policy.evict())
    assert victims.index(popular) == 9


def test_frequency_counts_even_at_no_cost():
    policy = Gdsf()
    used, unused = add(policy, cost=0.0), add(policy, cost=0.0)
    policy.touch(used)
    assert policy.evict() is unused


def test_one_eviction_moves_a_bounded_number_of_items_and_takes_the_least_used():
    policy = Gdsf()
    items = [add(policy) for _ in range(4 * MAX_MOVES)]
    least_used = items[MAX_MOVES // 2]
    for item in items:
        for _ in range(1 if item is least_used else 2):
            policy.touch(item)
    places = [item.place for item in items]

    assert policy.evict() is least_used
    moved = [item for item, place in zip(items, places, strict=True) if item.place is not place]
    assert len(moved) == MAX_MOVES
    assert len(policy) == len(items) - 1
