"""The disk store: its budget, and what it makes of damage."""

import asyncio
import contextlib
import os
import random
import shutil
import sqlite3
import threading

import pytest

from infercache_backends.disk.sqlite_file import SqliteFile
from infercache_backends.store import StoreError
from tests.stores.samples import MIB, NOW, entry, folder_size, found, opened_disk
from tests.support.scripted import until


@contextlib.asynccontextmanager
async def staying_within(folder, size):
    """Watches while the store's thread works, since the journal is empty between transactions."""
    sizes = []

    async def watch():
        while True:
            sizes.append(folder_size(folder))
            await asyncio.sleep(0.0005)

    watcher = asyncio.create_task(watch())
    yield
    watcher.cancel()
    assert size / 2 < max(*sizes, folder_size(folder)) <= size


@pytest.mark.parametrize("size", [MIB, 8 * MIB])
async def test_the_folder_stays_within_its_budget_under_churn(tmp_path, size):
    chance = random.Random(size)
    async with opened_disk(tmp_path, size) as store, staying_within(tmp_path, size):
        for _ in range(40):
            count, most = chance.choice([(100, 40), (50, 5000), (2, store.max_entry_size)])
            numbers = chance.sample(range(2000), count)
            batch = [entry(number, chance.randint(most // 2, most)) for number in numbers]
            await store.put_many(batch, NOW)
            assert await found(store, batch[-1:])
        await store.tidy({}, NOW)
        assert store.occupancy.evictions


async def test_large_records_take_their_room_from_the_entries(tmp_path):
    entries = [entry(number, 50_000) for number in range(100)]
    async with opened_disk(tmp_path) as store, staying_within(tmp_path, 4 * MIB):
        await store.put_many(entries, NOW)
        await store.write("pins", {"one": bytes(900_000)})
        with pytest.raises(StoreError, match="over half"):
            await store.write("pins", {"two": bytes(900_000)})
        await store.put_many(entries, NOW)
    async with opened_disk(tmp_path) as store, staying_within(tmp_path, 4 * MIB):
        await store.put_many(entries, NOW)
        assert list(await store.read("pins")) == ["one"]


async def test_erased_records_give_their_room_back(tmp_path):
    async with opened_disk(tmp_path) as store, staying_within(tmp_path, 4 * MIB):
        before = store.occupancy.capacity
        await store.write("pins", {"one": bytes(900_000)})
        await store.write("other", {"x": b"1"})
        await store.put_many([entry(number, 50_000) for number in range(100)], NOW)
        await store.erase("pins", ["one"])
        await store.tidy({}, NOW)
        assert store.occupancy.capacity == before


async def test_a_lookup_does_not_wait_for_a_record_to_be_synced(tmp_path, monkeypatch):
    reached, synced, transaction = threading.Event(), threading.Event(), SqliteFile.transaction

    def slow_for_records(file):
        if file.path.name == "records.sqlite":
            reached.set()
            synced.wait()
        return transaction(file)

    async with opened_disk(tmp_path) as store:
        await store.put_many([entry(1)], NOW)
        monkeypatch.setattr(SqliteFile, "transaction", slow_for_records)
        writing = asyncio.create_task(store.write("statistics", {"x": b"1"}))
        try:
            await until(reached.is_set)
            assert await found(store, [entry(1)])
        finally:
            synced.set()
        await writing


async def test_a_smaller_budget_keeps_what_was_used_last(tmp_path):
    entries = [entry(number, 30_000) for number in range(100)]
    async with opened_disk(tmp_path) as store:
        await store.put_many(entries, NOW)
        assert await found(store, entries[:5], NOW + 1)
        await store.tidy({}, NOW + 1)
    async with opened_disk(tmp_path, MIB) as store, staying_within(tmp_path, MIB):
        assert await found(store, entries[:5]) == entries[:5]
        await store.put_many(entries, NOW + 2)


async def test_an_entry_of_tens_of_megabytes_is_kept_over_a_restart(tmp_path):
    first, second = entry(1, 40 * MIB), entry(2, 40 * MIB)
    async with opened_disk(tmp_path, 80 * MIB) as store, staying_within(tmp_path, 80 * MIB):
        await store.put_many([first, second], NOW)
    async with opened_disk(tmp_path, 80 * MIB) as store:
        assert [each.key for each in await found(store, [first, second])] == [second.key]


async def test_retired_and_expired_entries_are_swept_a_share_at_a_time(tmp_path):
    dead = [entry(n, generation=b"g1" if n % 2 else b"g3") for n in range(600)]
    live = entry(700, generation=b"g2")
    async with opened_disk(tmp_path, 64 * MIB) as store:
        await store.put_many([*dead, live, entry(701, group="other", life=1)], NOW)
        await store.tidy({"m": b"g2"}, NOW + 1)
        assert 1 < store.occupancy.entries < 600
        await store.tidy({"m": b"g2"}, NOW + 1)
        assert store.occupancy.entries == 1
        assert await found(store, [*dead, live]) == [live]


def overwrite(offset, data):
    def damage(path):
        with path.open("r+b") as file:
            file.seek(24)  # the change counter, or SQLite would go on with the pages that it holds
            file.write(b"\x7f\0\0\0")
            file.seek(offset if isinstance(offset, int) else path.read_bytes().index(offset))
            file.write(data)

    return damage


DAMAGE = {
    "header": overwrite(0, b"\xff" * 100),
    "pages": overwrite(4096, b"\xa5" * 40_000),
    "cut short": lambda path: os.truncate(path, 5000),
}
DAMAGE_READ_ON_OPENING = {
    "schema": overwrite(b"CREATE TABLE", b"CREATE \xff\xfe"),
    "no version": overwrite(60, bytes(4)),
    "wild version": overwrite(60, b"\x12\x34\x56\x78"),
}
DAMAGE_WHILE_OPEN = {"emptied": lambda path: os.truncate(path, 0), "deleted": os.unlink}
ENTRIES = [entry(number, 3000) for number in range(30)]


async def use(store):
    await store.write("t", {"x": b"1"})
    await store.put_many(ENTRIES, NOW)
    assert await store.read("t") == {"x": b"1"}
    assert await found(store, ENTRIES) == ENTRIES


@pytest.mark.parametrize("name", ["entries.sqlite", "records.sqlite"])
@pytest.mark.parametrize("kind", DAMAGE | DAMAGE_READ_ON_OPENING)
async def test_a_file_found_corrupt_at_the_start_is_reported_and_replaced(tmp_path, name, kind):
    async with opened_disk(tmp_path) as store:
        await use(store)
    (DAMAGE | DAMAGE_READ_ON_OPENING)[kind](tmp_path / name)
    async with opened_disk(tmp_path, reports=(reports := [])) as store:
        assert bool(await store.read("t")) == (name == "entries.sqlite")
        await use(store)
    assert [name in report for report in reports] == [True]


@pytest.mark.parametrize("name", ["entries.sqlite", "records.sqlite"])
@pytest.mark.parametrize("kind", DAMAGE | DAMAGE_WHILE_OPEN)
async def test_a_file_damaged_while_open_is_reported_and_replaced(tmp_path, name, kind):
    async with opened_disk(tmp_path, reports=(reports := [])) as store:
        await use(store)
        (DAMAGE | DAMAGE_WHILE_OPEN)[kind](tmp_path / name)
        with contextlib.suppress(StoreError):
            await use(store)
        await use(store)
    assert [name in report for report in reports] == [True]


async def test_a_damaged_entry_is_a_counted_miss(tmp_path):
    async with opened_disk(tmp_path) as store:
        await store.put_many([entry(1), entry(2)], NOW)
        overwrite(entry(1).body, b"rot")(tmp_path / "entries.sqlite")
        assert await found(store, [entry(1), entry(2)]) == [entry(2)]
        assert store.damaged == 1


async def test_a_later_format_is_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "entries.sqlite")) as database:
        database.execute("PRAGMA user_version=2")
    before = (tmp_path / "entries.sqlite").read_bytes()
    with pytest.raises(StoreError, match="format 2, from a later"):
        await opened_disk(tmp_path).__aenter__()
    assert (tmp_path / "entries.sqlite").read_bytes() == before


async def test_a_closed_store_fails_as_a_store(tmp_path):
    async with opened_disk(tmp_path) as store:
        await store.close()
        with pytest.raises(StoreError, match="closed"):
            await found(store, ENTRIES)


@pytest.mark.parametrize("lost", ["", "entries.sqlite", "records.sqlite", "lock"])
async def test_what_is_deleted_is_made_again(tmp_path, lost):
    folder = tmp_path / "cache"
    async with opened_disk(folder, reports=[]) as store:
        await store.put_many([entry(1)], NOW)
        await store.write("table", {"old": b"1"})
        (folder / lost).unlink() if lost else shutil.rmtree(folder)
        await store.put_many([entry(2)], NOW)
        await store.write("table", {"new": b"2"})
        await store.tidy({}, NOW)
        assert store.occupancy.entries == (1 if lost in ("", "entries.sqlite") else 2)
        assert folder.stat().st_mode & 0o777 == 0o700
        with pytest.raises(StoreError, match="another gateway"):
            async with opened_disk(folder):
                pass
    async with opened_disk(folder) as store:
        assert await found(store, [entry(2)])
        assert await store.read("table", ["new"]) == {"new": b"2"}


async def test_a_deleted_folder_that_another_has_taken_is_left_to_it(tmp_path):
    folder = tmp_path / "cache"
    async with opened_disk(folder, reports=[]) as first:
        shutil.rmtree(folder)
        async with opened_disk(folder) as second:
            await second.put_many([entry(1)], NOW)
            with pytest.raises(StoreError, match="another gateway"):
                await first.put_many([entry(2)], NOW)
            assert await found(second, [entry(1), entry(2)]) == [entry(1)]
