"""Entries and disk stores for these tests."""

import contextlib
import random

from infercache_backends.disk.store import DiskStore
from infercache_backends.entry import Entry

NOW = 1_800_000_000.0
MIB = 1 << 20


def entry(number, size=100, *, group="m", generation=b"g1", life=3600.0):
    """Its body follows from its number, so a reader can tell a whole entry from any other."""
    body = (random.Random(number).randbytes(251) * (size // 251 + 1))[:size]
    return Entry(b"key%d" % number, group, generation, body, NOW, NOW + life / 2, NOW + life, 0.25)


async def found(store, entries, now=NOW):
    """Those that the store holds. It must give each exactly, or not at all."""
    answers = await store.get_many([each.key for each in entries], now)
    assert all(answer in (None, each) for answer, each in zip(answers, entries, strict=True))
    return [answer for answer in answers if answer]


def folder_size(folder):
    """Read until two readings agree, or one file's growth could be added to another's old size."""
    last = None
    while True:
        with contextlib.suppress(FileNotFoundError):
            sizes = {path: path.stat().st_size for path in folder.iterdir()}
            if sizes == last:
                return sum(sizes.values())
            last = sizes


@contextlib.asynccontextmanager
async def opened_disk(folder, size=4 * MIB, reports=None):
    """Unless `reports` collects them, corruption is a failure."""
    seen = [] if reports is None else reports
    store = DiskStore(folder, size, 0.5, seen.append)
    try:
        await store.open()
        yield store
    finally:
        await store.close()
    assert seen is reports or not seen
