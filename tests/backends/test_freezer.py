"""Freezing hides a large store from the cycle collector, and loses no memory for good."""

import gc
import weakref

import pytest

from infercache.cli.tuning import MOST_UNFROZEN, TICKS_BETWEEN_THAWS, Freezer
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore

PEAK = 1000


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def freezer():
    gc.freeze()
    yield Freezer(PEAK)
    gc.unfreeze()


def store_of(entries):
    store = MemoryStore(1 << 30)
    for number in range(entries):
        store.put(Entry(number.to_bytes(16), "m", b"1", b"", 0, 9, 9, 1), 0)
    return store


def test_entries_leave_the_collectors_sight_and_are_still_freed(freezer):
    store = store_of(MOST_UNFROZEN)
    assert len(gc.get_objects()) > MOST_UNFROZEN
    freezer.tick(PEAK)
    assert len(gc.get_objects()) < 100
    frozen = gc.get_freeze_count()
    store.sweep(now=10, limit=len(store))
    assert frozen - gc.get_freeze_count() >= 3 * MOST_UNFROZEN


def test_garbage_is_collected_rather_than_frozen(freezer):
    _store, cycle = store_of(MOST_UNFROZEN), weakref.ref(Cycle())
    freezer.tick(PEAK)
    assert cycle() is None


def test_a_frozen_cycle_is_freed_once_memory_has_grown_and_a_thaw_is_due(freezer):
    def frozen_garbage():
        cycle = Cycle()
        gc.freeze()
        return weakref.ref(cycle)

    first = frozen_garbage()
    for _ in range(TICKS_BETWEEN_THAWS):
        freezer.tick(PEAK)
    assert first() is not None
    freezer.tick(2 * PEAK)
    assert first() is None

    second = frozen_garbage()
    freezer.tick(4 * PEAK)
    assert second() is not None
