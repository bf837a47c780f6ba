"""Once an entry has left the memory store, none of its bytes are in the store's memory."""

import os
import random
import re
from math import inf

import pytest

from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure
from infercache_backends.memory.private import PrivateContents
from infercache_backends.memory.store import MemoryStore
from infercache_backends.shared import arena
from infercache_backends.shared.writer import SharedContents
from tests.workers.shared_bytes import bytes_in


@pytest.fixture(params=["private", "shared", "shared, where pages cannot be given back"])
def memory(request, monkeypatch):
    """Contents for a store, and a function that returns all the bytes that they are made of."""
    if request.param == "private":
        contents = PrivateContents()
        slabs = contents._slabs
        pages = lambda: [page for slab in slabs._slabs for page in slab._pages]  # noqa: E731
        yield contents, lambda: b"".join([*pages(), *slabs._large.values()])
        return
    if request.param != "shared":
        monkeypatch.setattr(arena._LIBC, "madvise", lambda *_: -1)
    contents = SharedContents(arena.shared_file())
    yield contents, lambda: bytes_in(os.dup(contents.descriptor))
    contents.close()


def test_evicted_overwritten_moved_and_erased_answers_leave_nothing(memory):
    (contents, all_bytes), rng = memory, random.Random(0)
    store = MemoryStore(400_000, contents=contents)
    keys = [rng.randbytes(16) + tenant for tenant in (b"red", b"tan") for _ in range(150)]

    def numbers_in(data):
        return set(re.findall(rb"<\d{5}>", data))

    def held():
        return b"".join(each.body for key in keys if (each := store.peek(key, 0)))

    for number in range(3000):
        body = b"<%05d>" % number * rng.choice([1, 2, 30, 31, 700, 3000])
        store.put(Entry(rng.choice(keys), "m", b"1", body, 0.0, inf, inf, 1.0), 0)
    assert store.evictions
    assert numbers_in(all_bytes()) == numbers_in(held())
    assert store.erase(Erasure(None, tag=b"red"), 0, store.slots, inf)
    assert numbers_in(all_bytes()) == numbers_in(held()) != set()
    store.erase(Erasure(None), 0, store.slots, inf)
    assert numbers_in(all_bytes()) == set()
    assert not any(key in all_bytes() for key in keys[::10])
