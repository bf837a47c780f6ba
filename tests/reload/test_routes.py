"""Routes that are added, changed and removed apply on a reload."""

import asyncio
import json
import signal
import threading

import aiohttp
import pytest

from infercache.errors import ConfigError
from loadtest.testbed.process import GatewayProcess, free_address
from tests.chat.engine import CHAT, Engine
from tests.reload.conftest import ROUTES, urls_of
from tests.rest.clients import message
from tests.support.harness import Harness
from tests.support.scripted import Gate, ScriptedUpstream, until

KEPT, M = ROUTES
NEW = {"path": "/new"}
AS_JSON = M | {"api": "json", "ignore_fields": ["user"]}


def post(path, body=b"{}", *lines):
    return message(body, *lines, start=f"POST {path} HTTP/1.1")


@pytest.mark.parametrize("lines", [(), ("X-Request-Id: 0123456789",)], ids=["same", "with an id"])
async def test_an_open_connection_follows_the_routes(rest, lines):
    async def statuses(path):
        return [(await raw.ask(post(path, b"{}", *lines))).status for _ in range(2)]

    raw = await rest.connect()
    assert await statuses("/kept") == ["miss", "hit"]
    assert await statuses("/new") == [None, None]
    await rest.reload(routes=[*ROUTES, NEW])
    assert await statuses("/new") == ["miss", "hit"]
    await rest.reload(routes=ROUTES)
    assert await statuses("/new") == [None, None]
    assert await statuses("/kept") == ["hit", "hit"]
    assert rest.known_models() == {"kept", "m"}


@pytest.mark.parametrize(
    "changed",
    [
        M | {"api": "json"},
        M,
        AS_JSON | {"ignore_fields": ["user", "at"]},
        AS_JSON | {"batch": {"request": "texts", "response": "labels"}},
        AS_JSON | {"ignore_response_headers": ["set-cookie"]},
    ],
)
async def test_a_route_that_stores_differently_starts_empty(start, workers, changed):
    rest = await start(workers=workers, routes=[KEPT, AS_JSON])
    await rest.ask_at("/kept")
    statuses = [(await rest.ask_at("/m", {"user": name}))[0] for name in ("ann", "bob")]
    assert statuses == ["miss", "hit"]
    await rest.reload(routes=[KEPT, changed])
    assert (await rest.ask_at("/m", {"user": "ann"}))[0] != "hit"
    assert await rest.ask_at("/kept") == ("hit", "a")
    assert rest.counts().rotations == {"settings": 1}


async def test_a_route_keeps_its_answers_when_it_only_takes_more_paths(rest):
    await rest.ask_at("/m")
    await rest.reload(routes=[KEPT, M | {"path": "/m*", "ignore_response_fields": ["ms"]}])
    assert [(await rest.ask_at(path))[0] for path in ("/m", "/m2", "/m2")] == ["hit", "miss", "hit"]


async def test_a_route_moves_to_a_new_upstream_while_a_call_is_in_flight(rest, a, b):
    await rest.ask_at("/m", b"1")
    a.gate = Gate()
    waiting = asyncio.create_task(rest.ask_at("/m", b"2"))
    await a.gate.reached()
    await rest.reload(upstreams={"other": urls_of(b)}, routes=[M | {"upstream": "other"}])
    a.gate.open()
    assert await waiting == ("miss", "a")
    assert [await rest.ask_at("/m", body) for body in (b"1", b"2", b"2")] == [
        ("miss", "b"),
        ("miss", "b"),
        ("hit", "b"),
    ]


async def test_a_body_that_ends_after_the_reload_follows_the_new_routes(rest):
    raws = {path: await rest.connect() for path in ("/m", "/new")}
    for path, raw in raws.items():
        raw.send(post(path)[:-1])
    await until(lambda: rest.bytes_in_flight() == 2)
    await rest.reload(routes=[NEW])
    answers = [await raw.ask(b"}") for raw in raws.values()]
    assert [(each.code, each.status) for each in answers] == [(200, None), (200, "miss")]


@pytest.mark.parametrize("route", [AS_JSON, AS_JSON | {"model": "*"}], ids=["read", "chosen"])
@pytest.mark.parametrize("after", [M, M | {"name": "renamed"}], ids=["changed", "removed"])
async def test_a_large_body_that_is_being_read_is_forwarded(start, route, after):
    rest, go_on = await start(routes=[route]), threading.Event()
    for lane in rest.gateway.data.rest._bodies._lanes:
        lane.submit(go_on.wait, 10)
    body = {"model": "x", "user": "ann", "text": "x" * 200_000}
    waiting = asyncio.create_task(rest.ask_at("/m", body))
    await until(lambda: rest.rest_listener.calls_in_flight)
    await rest.reload(routes=[after])
    go_on.set()
    assert await waiting == ("bypass", "a")
    assert rest.entries_in_memory() == 0


async def test_the_list_of_models_follows_the_routes(start, workers):
    async def listed():
        return [each["id"] for each in (await rest.http("GET", "/v1/models")).json["data"]]

    def routes(*names):
        return [{"path": CHAT, "api": "openai-chat", "model": n, "upstream": n} for n in names]

    async with Engine(("llama",)) as llama, Engine(("qwen",)) as qwen:
        upstreams = {"llama": urls_of(llama)}
        rest = await start(workers=workers, upstreams=upstreams, routes=routes("llama"))
        assert await listed() == ["llama"]
        upstreams = upstreams | {"qwen": urls_of(qwen)}
        await rest.reload(upstreams=upstreams, routes=routes("llama", "qwen"))
        assert await listed() == ["llama", "qwen"]


async def test_pins_follow_their_routes(start, cli, tmp_path):
    async def pin(path):
        admin = rest.gateway.admin_address
        done = await cli("pin", file, "--route", path, "-H", "x-team: a", "--admin", admin)
        assert done.exit_code == 0, done.output

    async def status(path, *lines):
        as_curl = ("Content-Type: application/json", "Accept: */*")
        return (await rest.ask(post(path, b'{"user":"bob"}', *as_curl, *lines))).status

    (file := tmp_path / "body.json").write_text('{"user":"ann"}')
    rest = await start(pins=[{"request": file, "route": "/m"}])
    await pin("/m")
    await rest.reload(routes=[AS_JSON, NEW | {"api": "json", "ignore_fields": ["user"]}])
    await pin("/new")
    await rest.tend_pins()
    assert await status("/m") == "hit"
    assert [await status(path, "X-Team: a") for path in ("/m", "/new")] == ["hit", "hit"]


async def test_a_route_can_hide_a_served_model_and_give_it_back(start, a, workers):
    async with ScriptedUpstream() as triton:
        upstreams = {"default": urls_of(a) | {"addresses": [triton.address]}}
        rest = await start(workers=workers, upstreams=upstreams, routes=[], models=[{"match": "m"}])
        assert [(await rest.infer()).status for _ in range(2)] == ["miss", "hit"]
        await rest.reload(routes=[M])
        assert (await rest.infer()).status == "bypass"
        assert [(await rest.ask_at())[0] for _ in range(2)] == ["miss", "hit"]
        await rest.reload(routes=[])
        assert [(await rest.infer()).status for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"pins": [{"request": "no-such-file", "route": "/new"}]}, r"pins\[0\]"),
        (
            {"upstreams": {"default": {"urls": ["https://127.0.0.1:1"], "tls": {"ca_file": "no"}}}},
            "upstreams.default.tls",
        ),
    ],
)
async def test_a_reload_that_fails_changes_nothing(start, b, broken, words):
    rest = await start()
    await rest.ask_at("/m")
    with pytest.raises(ConfigError, match=words):
        await rest.reload(**{"routes": [NEW], "upstreams": {"default": urls_of(b)}} | broken)
    await rest.gateway.settle()
    assert [await rest.ask_at(path) for path in ("/m", "/new")] == [("hit", "a"), (None, "a")]


async def test_a_route_is_refused_while_the_rest_port_is_off(a):
    async with Harness(upstreams={"default": urls_of(a)}, models=[]) as harness:
        with pytest.raises(ConfigError, match="start the gateway with --rest-listen"):
            await harness.reload(routes=ROUTES, rest_listen="127.0.0.1:0")


async def test_an_offline_gateway_keeps_its_routes_and_its_recording(start, logs, tmp_path):
    caches = {"disk": {"path": tmp_path}}
    await (recorder := await start(caches=caches)).ask_at("/m")
    await recorder.gateway.drain()
    rest = await start(caches=caches, offline=True)
    await rest.reload(routes=[KEPT])
    assert await rest.ask_at("/m") == ("hit", "a")
    assert [line["settings"] for line in logs if "settings" in line] == [["routes"]]


async def test_serve_takes_up_a_route_and_a_url_from_its_file(a, b, tmp_path):
    def write(server, routes):
        file.write_text(json.dumps({"upstreams": {"default": urls_of(server)}, "routes": routes}))

    async def ask(path):
        async with session.post(f"http://{address}{path}", data=b"{}") as response:
            return response.headers.get("infercache-status"), (await response.json())["by"]

    file, address = tmp_path / "infercache.yaml", free_address()
    write(a, ROUTES)
    gateway = GatewayProcess("--config", file, "--rest-listen", address, "--workers", "2")
    try:
        await asyncio.to_thread(gateway.start)
        async with aiohttp.ClientSession() as session:
            assert await ask("/new") == (None, "a")
            write(b, [*ROUTES, NEW])
            gateway.process.send_signal(signal.SIGHUP)
            async with asyncio.timeout(10):
                while (first := await ask("/new")) == (None, "a"):
                    pass
            assert [first, await ask("/new")] == [("miss", "b"), ("hit", "b")]
    finally:
        await asyncio.to_thread(gateway.close)
