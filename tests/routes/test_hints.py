"""Each cause of a route's misses is named, and the line that is offered makes it hit."""

import itertools
import json

import pytest
import yaml
from aiohttp import web

from infercache.models.hints import hints_for
from tests.cli.conftest import cli, logs  # noqa: F401
from tests.rest.clients import Rest
from tests.status.test_page import cards_in, page_of

ROUTE = {"path": "/predict", "name": "m"}
TORCHSERVE = {
    "Pragma": "no-cache",
    "Cache-Control": "no-cache; no-store, must-revalidate, private",
    "Expires": "Thu, 01 Jan 1970 00:00:00 UTC",
}
_serial = itertools.count(1000)


def serve(server, respond=lambda body: {"label": len(body["text"])}, headers=None):
    async def handler(request):
        body = json.loads(await request.content.read())
        return web.json_response(respond(body), headers=headers)

    server.handler = handler


def timed(body):
    return {"label": len(body["text"]), "meta": {"latency_ms": next(_serial)}}


async def send(rest, bodies):
    """Posts each body, and returns the last one's status."""
    for body in bodies:
        text = body if isinstance(body, str) else json.dumps(body)
        answer = await rest.post(text.encode(), path="/predict")
    return answer.status


async def send_and_verify(rest):
    await send(rest, [{"text": "a"}])
    rest.clock.advance(30)
    await send(rest, [{"text": "a"}])
    await rest.verified()
    return await send(rest, [{"text": "a"}])


def hints(rest):
    return hints_for(rest.gateway.models.known["m"])


def with_id(rest):
    return send(rest, ({"text": "a b", "request_id": f"secret-{next(_serial)}"} for _ in range(16)))


def with_time(rest):
    texts = ["a " * (n % 4) for n in range(32)]
    return send(rest, ({"text": text, "meta": {"at": next(_serial)}} for text in texts))


def respelt(rest):
    return send(rest, ('{"text":' + " " * (next(_serial) % 99) + '"a"}' for _ in range(16)))


def repeated(rest):
    return send(rest, [{"text": "a"}] * 6)


@pytest.mark.parametrize(
    ("workers", "serving", "traffic", "lines"),
    [
        (2, {"respond": timed}, with_id, ["api: json", 'ignore_fields: ["request_id"]']),
        (1, {}, with_time, ["api: json", 'ignore_fields: ["meta.at"]']),
        (1, {}, respelt, ["api: json"]),
        (
            1,
            {"headers": TORCHSERVE},
            repeated,
            ['ignore_response_headers: ["cache-control", "expires", "pragma"]'],
        ),
        (
            1,
            {"headers": {"Set-Cookie": "secret=1", "Cache-Control": "max-age=60"}},
            repeated,
            ['ignore_response_headers: ["set-cookie"]'],
        ),
        (2, {"respond": timed}, send_and_verify, ['ignore_response_fields: ["meta.latency_ms"]']),
    ],
    ids=["id", "time", "white-space", "torchserve", "cookie", "latency"],
)
async def test_the_lines_that_are_offered_make_it_hit(
    server,
    cli,  # noqa: F811
    logs,  # noqa: F811
    monkeypatch,
    tmp_path,
    workers,
    serving,
    traffic,
    lines,
):
    serve(server, **serving)
    stored = {"caches": {"local": {}, "disk": {"path": str(tmp_path)}}, "tiers": ["local", "disk"]}
    monkeypatch.setattr(Rest, "workers", workers)
    upstreams = {"default": {"urls": [server.url]}}
    async with Rest(upstreams=upstreams, routes=[ROUTE], models=[], **stored) as rest:
        assert await traffic(rest) != "hit"
        await rest.poll()
        await rest.poll()
        assert [line["add"] for line in logs if "add" in line] == [lines]
        card = cards_in(await page_of(rest))["m"]
        assert " ".join(lines) in card
        for command in ("stats", "advise"):
            printed = (await cli(command, f"--admin={rest.gateway.admin_address}")).stdout
            assert "".join(f"\n  {line}" for line in lines) in printed
            assert "in its route:" in printed
            assert "secret" not in f"{printed} {card} {logs}"

        await rest.reload(routes=[ROUTE | yaml.safe_load("\n".join(lines))])
        await rest.sync()  # or the clock may jump during it, which reads as a store that is lost
        assert await traffic(rest) == "hit"
        await rest.poll()
        assert hints(rest) == []


@pytest.mark.parametrize(
    ("body_for", "respond"),
    [
        (lambda n: {"request_id": n}, lambda body: {"label": 1}),
        (lambda n: {"request_id": n, "text": f"text {n}"}, lambda body: {"label": 1}),
        (lambda n: {"model": "a", "word": f"w{n}"}, lambda body: {"label": 1}),
        (lambda n: {"model": n % 4, "text": f"text {n}"}, lambda body: {"label": body["model"]}),
        (lambda n: {"model": n % 4, "user_id": n}, lambda body: {"label": body["user_id"]}),
        # The answer changes with `user_id` only once, and after that field has been blamed.
        (
            lambda n: {"model": n % 4, "user_id": n},
            lambda body: {"label": body["model"], "is_fraud": body["user_id"] == 38},
        ),
    ],
)
async def test_an_input_is_not_blamed(start, server, body_for, respond):
    serve(server, respond)
    rest = await start(routes=[ROUTE])
    await send(rest, map(body_for, range(40)))
    assert (rest.counts().asked.watched, hints(rest)) == (40, [])


async def test_a_line_keeps_what_its_setting_holds_already(start, server):
    serve(server)
    rest = await start(routes=[ROUTE | {"api": "json", "ignore_fields": ["nonce"]}])
    await send(rest, ({"text": "a", "nonce": n, "traceId": f"t{n}"} for n in range(8)))
    assert [hint.lines for hint in hints(rest)] == [['ignore_fields: ["nonce", "traceId"]']]


async def test_no_line_is_offered_to_ignore_the_whole_answer(start, server):
    serve(server, lambda body: {"label": next(_serial)})
    rest = await start(routes=[ROUTE])
    assert await send_and_verify(rest) == "bypass"
    assert [(hint.names, hint.lines) for hint in hints(rest)] == [(["label"], [])]


@pytest.mark.parametrize(
    ("name", "is_offered"), [('<b>"\N{GRINNING FACE}": #x', True), ("\x1b[2J\nx: y", False)]
)
async def test_a_fields_name_stays_text(start, server, cli, name, is_offered):  # noqa: F811
    serve(server, lambda body: {"label": 1, name: next(_serial)})
    rest = await start(routes=[ROUTE])
    await send_and_verify(rest)
    printed = (await cli("stats", f"--admin={rest.gateway.admin_address}")).stdout
    lines = printed.splitlines()
    (at,) = [at for at, line in enumerate(lines) if line.startswith("m: two responses")]
    if is_offered:
        assert yaml.safe_load(lines[at + 1]) == {"ignore_response_fields": [name]}
        assert name in cards_in(await page_of(rest))["m"]
    else:
        assert lines[at].startswith(r"m: two responses to one request differed in \x1b[2J\nx: y.")


async def test_a_change_to_the_route_ends_its_suspension(start, server):
    serve(server, timed)
    rest = await start(routes=[ROUTE])
    assert await send_and_verify(rest) == "bypass"
    rest.gateway.reload(rest.settings)
    assert await send(rest, [{"text": "a"}]) == "bypass"
    await rest.reload(routes=[ROUTE | {"ignore_response_fields": ["meta"]}])
    assert await send_and_verify(rest) == "hit"
    assert rest.counts().verifications == {"nondeterministic": 1, "same": 1}


async def test_a_change_to_the_tolerance_ends_a_suspension(start, server):
    serve(server, lambda body: {"score": next(_serial) / 7})
    rest = await start(routes=[ROUTE], models=[{"match": "*", "tolerance": {"rtol": 0}}])
    assert await send_and_verify(rest) == "bypass"
    rest.change_rule(tolerance={"rtol": 0.5})
    assert await send_and_verify(rest) == "hit"


@pytest.mark.parametrize(
    "api",
    [
        {"api": "openai-embeddings"},
        {"api": "json"},
        {"api": "json", "batch": {"request": "input", "response": "data"}},
    ],
)
async def test_each_api_skips_the_fields_that_its_route_names(start, server, api):
    item = {"embedding": [0.5]} | ({} if "batch" in api else {"index": 0})
    serve(server, lambda body: {"data": [item | {"ms": next(_serial)}]})
    rest = await start(routes=[ROUTE | api | {"ignore_response_fields": ["data.ms"]}])
    for _ in range(2):
        await send(rest, [{"input": ["a"]}])
        rest.clock.advance(30)
    await rest.verified()
    assert rest.counts().verifications == {"same": 1}


async def test_watching_rests_when_it_has_used_its_time(start, server, monkeypatch):
    serve(server)
    rest = await start(routes=[ROUTE])
    monkeypatch.setattr("infercache.cache.route_watch.thread_time", lambda: next(_serial))
    await send(rest, ({"text": str(n)} for n in range(5)))
    assert rest.counts().asked.watched == 1
