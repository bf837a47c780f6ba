"""The trace stays within its length, and holds every lookup of the keys that it samples."""

from collections import Counter
from hashlib import sha256

import pytest

from infercache.telemetry.trace import ROW_BIT, Trace

KEYS = [sha256(b"%d" % number).digest() for number in range(4000)]


def test_a_key_is_seen_always_or_never():
    trace = Trace(1024)
    for when, key in enumerate(KEYS * 3):
        if (mark := trace.mark(key, 7)) >= 0:
            trace.add(mark, 100, float(when))
    marks, _, times = trace.lookups()
    assert (trace.level, set(Counter(marks).values())) == (4, {3})
    assert len(marks) * 2**trace.level == pytest.approx(3 * len(KEYS), rel=0.15)
    assert times == sorted(times)


def test_a_workers_numbers_for_models_are_translated():
    worker, supervisor = Trace(8), Trace(8)
    worker.add(worker.mark(KEYS[0], 1 | ROW_BIT), 100, 1.0)
    supervisor.absorb(worker.lookups(), [9, 5])
    assert supervisor.lookups() == ([supervisor.mark(KEYS[0], 5 | ROW_BIT)], [100], [1.0])
