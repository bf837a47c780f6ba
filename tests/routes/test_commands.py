"""The commands, the status page and restarts know a route as a model."""

import asyncio
import codecs
import re

import pytest

from infercache.files.body_file import bodies_in
from loadtest.testbed.process import free_address, run_infercache
from tests.rest.clients import message
from tests.routes.test_embeddings import Embedder

BODY = b'{"input": ["a", "b"]}'


def as_curl(rest, body=BODY, path="/inference", *lines):
    usual = ("Content-Type: application/json", "Accept: */*")
    return rest.ask(message(body, *usual, *lines, start=f"POST {path} HTTP/1.1"))


async def run(rest, *arguments, status=0):
    words = [*map(str, arguments), "--admin", rest.gateway.admin_address]
    done = await asyncio.to_thread(run_infercache, *words)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture
def file(tmp_path, server):
    server.handler = Embedder()
    (path := tmp_path / "body.json").write_bytes(BODY)
    return path


@pytest.mark.parametrize(("name", "path"), [("m", "/inference"), ("embed", "/embeddings")])
async def test_explain_warm_stats_and_purge(rest, file, name, path):
    assert ": miss: " in await run(rest, "explain", file, "--route", name)
    assert "1 computed" in await run(rest, "warm", file, "--route", path)
    assert ": hit (" in await run(rest, "explain", file, "--model", path)
    assert (await as_curl(rest, path=path)).status == "hit"
    assert re.search(
        rf"{name} +cached +2 +1 +1 .*default +127\S+ +up", await run(rest, "stats"), re.S
    )
    assert f"purged {name}" in await run(rest, "purge", name)
    assert (await as_curl(rest, path=path)).status == "miss"
    async with rest.session.get(f"http://{rest.gateway.http_address}/") as page:
        assert "/v1/models/*:predict" in await page.text()


async def test_a_route_is_enough_to_purge_a_request(rest, file):
    other = b'{"input": ["c"]}'
    for body in (BODY, other):
        await as_curl(rest, body)
    purge = ("purge", "--request", file, "--route", "/inference")
    assert "purged that request from m" in await run(rest, *purge)
    assert "held no answer" in await run(rest, *purge, status=1)
    assert [(await as_curl(rest, body)).status for body in (BODY, other)] == ["miss", "hit"]


@pytest.mark.parametrize("path", ["/inference", "/embeddings"])
async def test_a_pin_outlasts_a_purge_and_a_restart(start, file, path, tmp_path):
    caches = {"local": {}, "disk": {"path": tmp_path / "disk"}}
    rest, pin = await start(caches=caches, tiers=["local", "disk"]), (file, "--route", path)
    assert "survives a restart" in await run(rest, "pin", *pin, "-H", "x-team: a")
    await run(rest, "purge", "--all")
    await rest.gateway.drain()
    rest = await start(caches=caches, tiers=["local", "disk"])
    await rest.tend_pins()
    assert (await as_curl(rest, BODY, path, "X-Team: a")).status == "hit"
    assert "unpinned" in await run(rest, "unpin", *pin, "-H", "x-team: a")


async def test_a_pin_in_the_file(start, file):
    rest = await start(pins=[{"request": file, "route": "/v1/models/a:predict"}])
    await rest.tend_pins()
    assert (await as_curl(rest, path="/v1/models/a:predict")).status == "hit"


@pytest.mark.parametrize(("weight", "status"), [(1, "hit"), (2, "miss")])
@pytest.mark.parametrize("path", ["/inference", "/embeddings"])
async def test_answers_on_disk_are_checked_after_a_restart(
    start, server, file, tmp_path, path, weight, status
):
    settings = {
        "caches": {"local": {}, "disk": {"path": tmp_path / "d"}},
        "tiers": ["local", "disk"],
    }
    rest = await start(**settings)
    await as_curl(rest, path=path)
    await rest.gateway.drain()
    server.handler.weight = weight
    rest.clock.advance(1)
    rest = await start(clock=rest.clock, **settings)
    answer = await as_curl(rest, path=path)
    assert (answer.status, answer.json["data"][0]["embedding"]) == (status, [weight / 7])


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--route", "/inferense"], "did you mean /inference"),
        (["--route", "/inference HTTP/1.1"], "percent-encoded"),
        (["--model", "m"], "give --route"),
        (["--model", "m", "--route", "m"], "either --model or --route"),
    ],
)
async def test_a_mistake_is_named(rest, file, flags, problem):
    words = ["explain", str(file), *flags, "--admin", rest.gateway.admin_address]
    done = await asyncio.to_thread(run_infercache, *words)
    assert done.returncode and problem in done.stdout


async def test_a_byte_order_mark_changes_no_key(rest, file):
    await as_curl(rest, BODY + b"\r\n")
    file.write_bytes(codecs.BOM_UTF8 + BODY + b"\r\n")
    assert ": hit (" in await run(rest, "explain", file, "--route", "m")


@pytest.mark.parametrize(
    ("content", "bodies"),
    [
        (b'{"a": 1}\n\n[2]\n', [(1, b'{"a": 1}'), (3, b"[2]")]),
        (codecs.BOM_UTF8 + b'{"a": 1}\r\n{"a\r\n', [(1, b'{"a": 1}'), (2, None)]),
        ('{"é": 1}\r\n'.encode("utf-16"), [(1, '{"é": 1}\r\n'.encode())]),
        (b"[1]\n\n", [(1, b"[1]\n\n")]),
        (b"[\n[1]\n]", [(1, b"[\n[1]\n]")]),
        (b"\x81\xa1x\n\x01", [(1, b"\x81\xa1x\n\x01")]),
        (b"\xff\xfea\0", [(1, b"\xff\xfea\0")]),
    ],
)
def test_the_bodies_in_a_file(content, bodies):
    assert list(bodies_in("f", content)) == bodies


async def test_check(server):
    flags = ["check", "--route", "/inference", "--rest-listen", free_address(), "--http-upstream"]
    done = await asyncio.to_thread(run_infercache, *flags, server.url)
    assert done.returncode == 0 and re.search(r"/inference +default +- +cached", done.stdout)
    done = await asyncio.to_thread(run_infercache, *flags, dead := f"http://{free_address()}")
    assert done.returncode == 2 and f"cannot reach {dead}" in done.stdout
