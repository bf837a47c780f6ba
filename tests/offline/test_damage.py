"""`--offline` changes nothing in a recording, and refuses a damaged one by naming the damage."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys

import grpc
import pytest

from infercache.errors import ConfigError
from tests.stores.patience import patient_disk  # noqa: F401
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

REQUESTS = [request_for(b"question %d;" % number * 4000) for number in range(40)]
FILES = ["entries.sqlite", "records.sqlite"]


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


@pytest.fixture
async def folder(upstream, tmp_path):
    """A recording of about 2 MB, whose path would mean something else in a URI."""
    folder = tmp_path / "a recording?%20#"
    async with Harness(upstream, caches={"disk": {"path": folder}}) as recorder:
        for request in REQUESTS:
            await recorder.infer(request)
    return folder


@pytest.fixture
def player(upstream, folder):
    return lambda **disk: Harness(upstream, offline=True, caches={"disk": {"path": folder, **disk}})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def overwrite(path, offset, data):
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def change(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        assert database.execute(statement).rowcount


def leave_a_transaction(path):
    """As a gateway does that is killed while it writes."""
    script = (
        "import os, sqlite3, sys; database = sqlite3.connect(sys.argv[1]);"
        "database.execute('PRAGMA cache_size=1');"
        "database.execute('UPDATE frames SET frame = zeroblob(length(frame)) WHERE id < 4');"
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert path.with_name(f"{path.name}-journal").stat().st_size


DAMAGE = {
    "halved": (lambda path: os.truncate(path, path.stat().st_size // 2), "it is truncated"),
    "a byte short": (lambda path: os.truncate(path, path.stat().st_size - 1), "it is truncated"),
    "emptied": (lambda path: os.truncate(path, 0), "it is empty"),
    "deleted": (lambda path: path.unlink(), "it is missing"),
    "a Git LFS pointer": (lambda path: path.write_text("oid sha256:0\n" * 9), "not a database"),
    "a page overwritten": (lambda path: overwrite(path, 8192, b"\xff" * 4096), ""),
}


async def assert_refused(player, folder, *words):
    before = contents(folder)
    with pytest.raises(ConfigError, match=r"caches\.disk: the recording is damaged") as refusal:
        await player().__aenter__()
    assert all(word in str(refusal.value) for word in words), refusal.value
    assert contents(folder) == before


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("how", DAMAGE)
async def test_a_damaged_file_stops_start_up(player, folder, file, how):
    harm, named = DAMAGE[how]
    harm(folder / file)
    (folder / "lock").unlink()  # as in a copy of just the two files
    await assert_refused(player, folder, file, named)


async def test_one_changed_byte_in_an_answer_is_found(player, folder):
    path = folder / "entries.sqlite"
    overwrite(path, path.read_bytes().index(b"question 7;" * 3), b"Q")
    await assert_refused(player, folder, "the checksum is wrong in 1 of its answers")


@pytest.mark.parametrize("table", ["generations", "catalogs"])
async def test_an_unreadable_record_is_found(player, folder, table):
    change(folder / "records.sqlite", f"UPDATE records SET value = x'ff' WHERE tbl = '{table}'")
    await assert_refused(player, folder, "records.sqlite", f"in its {table} is unreadable")


async def test_an_unfinished_transaction_is_no_damage_and_hides_none(player, folder):
    leave_a_transaction(path := folder / "entries.sqlite")
    async with player() as playing:
        assert {(await playing.infer(request)).status for request in REQUESTS} == {"hit"}
    leave_a_transaction(path)
    os.truncate(path, path.stat().st_size // 2)
    await assert_refused(player, folder, "entries.sqlite")


@pytest.mark.parametrize("command", ["serve", "check"])
async def test_the_commands_exit_2(folder, command):
    os.truncate(folder / "entries.sqlite", 100_000)
    before = contents(folder)
    flags = ["--offline", "--model", "*", "--cache-config", f"disk,path={folder}"]
    flags += [f"--{port}=127.0.0.1:0" for port in ("listen", "http-listen", "admin-listen")]
    words = [sys.executable, "-m", "infercache", command, *flags]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "it is truncated: 100000 of its" in done.stderr) == (2, True)
    assert contents(folder) == before


@pytest.mark.parametrize("exists", [False, True])
async def test_nothing_is_made_where_there_is_no_recording(player, tmp_path, exists):
    (parent := tmp_path / "parent").mkdir()
    with pytest.raises(ConfigError, match="the store has no recording in"):
        await player(path=parent if exists else parent / "misspelt").__aenter__()
    assert contents(parent) == {}


@pytest.mark.with_workers
async def test_a_smaller_size_evicts_nothing(player, folder, run):
    before = contents(folder)
    async with player(size="1MiB") as playing:
        await playing.sweep_slow_tiers()
        assert {(await playing.infer(request)).status for request in REQUESTS} == {"hit"}
        assert contents(folder) == before
        await run(playing, "purge", "m")  # which writes a record, but takes no room for it
    assert contents(folder)["entries.sqlite"] == before["entries.sqlite"]


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("how", ["halved", "emptied", "deleted", "a Git LFS pointer"])
async def test_damage_while_it_runs_is_logged_and_left(player, folder, run, logs, file, how):
    async with player() as playing:
        DAMAGE[how][0](folder / file)
        if how == "halved":
            overwrite(folder / file, 24, bytes(4))  # its change counter, or SQLite trusts its cache
        before = contents(folder)
        results = [await playing.infer(request) for request in REQUESTS]
        assert {each.code for each in results} <= {grpc.StatusCode.OK, grpc.StatusCode.NOT_FOUND}
        assert "the recording is damaged" in await run(playing, "purge", "m", "--erase", status=1)
    assert any(file in each["problem"] for each in logs if each["event"] == "store corrupt")
    assert contents(folder) == before


async def test_a_folder_deleted_while_it_runs_is_not_made_again(player, folder):
    async with player() as playing:
        shutil.rmtree(folder)
        assert (await playing.infer(REQUESTS[0])).code == grpc.StatusCode.NOT_FOUND
    assert not folder.exists()


async def test_a_recording_can_be_erased_from(player, folder, run):
    async with player() as playing:
        assert "40 from disk" in await run(playing, "purge", "m", "--erase")
    assert not any(b"question" in data for data in contents(folder).values())
    async with player() as playing:
        assert (await playing.infer(REQUESTS[0])).code == grpc.StatusCode.NOT_FOUND
