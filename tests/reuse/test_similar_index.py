"""The vector index, held against a plain scan as it grows and shrinks."""

import asyncio
import sys
import threading
import time

import numpy as np
import pytest

from infercache_backends.vectors.index import VectorIndex
from infercache_backends.vectors.partitions import Vectors


def points(count, dimensions=8):
    return np.random.default_rng(0).normal(size=(count, dimensions)).astype(np.float32)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_what_remains_is_found_at_every_step_of_shrinking(metric):
    index, vectors = VectorIndex(metric, 8), points(600)
    for label, vector in enumerate(vectors):
        index.add(label, vector)
    for label, vector in enumerate(vectors[:-1]):
        assert index.nearest(vector) == (label, pytest.approx(0))
        index.remove(label)
        index.compact()
        assert index.nearest(vector)[0] > label
    while index.compact():
        pass
    assert index._graphs() == []


@pytest.mark.parametrize("scale", [1e-17, 1, 1e17])
def test_cosine_ignores_length(scale):
    index = VectorIndex("cosine", 2)
    index.add(7, np.array([scale, 0], np.float32))
    assert index.nearest(np.array([0, scale], np.float32)) == (7, pytest.approx(1))


async def test_removals_that_overtake_additions_leave_nothing_behind():
    vectors, data, release = Vectors(), points(3), threading.Event()
    vectors._submit(release.wait)
    for key in (0, 1, 2):
        vectors.add(b"p", "l2", bytes([key]), data[key])
        if key:
            vectors.remove(bytes([key]))
    release.set()
    found = await asyncio.gather(*(vectors.nearest(b"p", vector) for vector in data))
    assert [neighbour.key for neighbour in found] == [b"\0"] * 3
    vectors.close()


def test_usearch_lets_other_threads_run_while_it_searches():
    index, vectors = VectorIndex("l2", 256), points(300, 256)
    for label, vector in enumerate(vectors):
        index.add(label, vector)
    search, wake, ran = index._graph.search, threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(wake.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so the other thread runs only if the GIL is given up
    try:
        wake.set()
        deadline = time.monotonic() + 30
        while not ran:
            assert time.monotonic() < deadline
            search(vectors[0], 1, threads=1)
    finally:
        sys.setswitchinterval(interval)
        other.join()
