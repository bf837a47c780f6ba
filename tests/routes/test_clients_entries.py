"""The commands reach the entries that real clients use, however those spell a request."""

import asyncio
import json

import httpx2
import openai
import pytest
import requests
from aiohttp import web
from click.testing import CliRunner

from infercache.cli.main import main
from tests.chat.engine import Engine, chat
from tests.rest.clients import message
from tests.routes.test_embeddings import Embedder

CHAT, EMBED = "/v1/chat/completions", "/v1/embeddings"
KEY = ("-H", "authorization: Bearer key")
FIELDS = {CHAT: chat("où"), EMBED: {"model": "m", "input": ["où", "b"]}}


async def run(rest, *arguments):
    words = [*map(str, arguments), "--admin", rest.gateway.admin_address]
    done = await asyncio.to_thread(CliRunner().invoke, main, words)
    assert done.exit_code == 0, done.output
    return done.output


def pretty(tmp_path, fields):
    (path := tmp_path / "body.json").write_text(json.dumps(fields, indent=2) + "\n")
    return path


async def by_openai(rest, path):
    base_url = f"http://{rest.gateway.rest_address}/v1"
    async with openai.AsyncOpenAI(base_url=base_url, api_key="key") as client:
        calls = client.chat.completions if path == CHAT else client.embeddings
        return (await calls.with_raw_response.create(**FIELDS[path])).headers["infercache-status"]


async def by_curl(url, *words):
    status = ("-o", "/dev/null", "-w", "%header{infercache-status}")
    words = ("curl", "-sS", "--noproxy", "*", *status, *words, url)
    curl = await asyncio.create_subprocess_exec(*words, stdout=asyncio.subprocess.PIPE)
    return (await curl.communicate())[0].decode()


def by_library(library):
    async def send(url, file):
        answer = await asyncio.to_thread(library.post, url, json=json.loads(file.read_text()))
        return answer.headers["infercache-status"]

    return send


def by_curl_with(flag):
    return lambda url, file: by_curl(url, "-H", "content-type: application/json", flag, f"@{file}")


CLIENTS = [by_curl_with("--data-binary"), by_curl_with("-d"), *map(by_library, (requests, httpx2))]


@pytest.mark.parametrize(
    ("path", "api"),
    [(CHAT, "openai-chat"), (EMBED, "openai-embeddings"), (CHAT, "opaque"), (EMBED, "json")],
)
async def test_every_command_reaches_the_openai_clients_entry(start, server, tmp_path, path, api):
    server.handler, file = Embedder(), pretty(tmp_path, FIELDS[path])
    call = (file, "--route", path, *KEY)
    async with Engine() as engine:
        urls = {"urls": [engine.url if path == CHAT else server.url]}
        rest = await start(urls, routes=[{"path": path, "api": api, "name": "m"}])
        assert await by_openai(rest, path) == "miss"
        assert ": hit (" in await run(rest, "explain", *call)
        assert "purged that request" in await run(rest, "purge", "m", "--request", file, *KEY)
        assert await by_openai(rest, path) == "miss"

        await run(rest, "purge", "m")
        assert "1 computed" in await run(rest, "warm", *call)
        assert await by_openai(rest, path) == "hit"

        await run(rest, "pin", *call)
        await run(rest, "purge", "m")
        await rest.tend_pins()
        assert await by_openai(rest, path) == "hit"
        await run(rest, "unpin", *call)
        assert not rest.gateway.pins.by_id


async def test_a_chat_is_warmed_once_for_every_client(start, tmp_path):
    file = pretty(tmp_path, FIELDS[CHAT])
    async with Engine() as engine:
        rest = await start({"urls": [engine.url]}, routes=[{"path": CHAT, "api": "openai-chat"}])
        await run(rest, "warm", file, "--route", CHAT)
        url = f"http://{rest.gateway.rest_address}{CHAT}"
        assert [await send(url, file) for send in CLIENTS] == ["hit"] * 4
        assert len(engine.asked) == 1


@pytest.mark.parametrize(
    ("how", "warmed", "entries"),
    [({}, 1, 4), ({"api": "json"}, 2, 2), ({"api": "json", "ignore_fields": ["id"]}, 4, 1)],
)
async def test_a_pretty_file_stands_for_what_curl_and_python_send(
    start, tmp_path, how, warmed, entries
):
    rest = await start(routes=[{"path": "/a", **how}])
    url, file = f"http://{rest.gateway.rest_address}/a", pretty(tmp_path, {"x": [1, 2]})
    await run(rest, "warm", file, "--route", "/a")
    statuses = [await send(url, file) for send in CLIENTS]
    assert (statuses[:warmed], statuses.count("miss")) == (["hit"] * warmed, entries - 1)
    await run(rest, "purge", "/a", "--request", file)
    assert [await send(url, file) for send in CLIENTS].count("miss") == entries


async def test_explain_names_the_spelling_that_hits_and_keeps_to_given_headers(rest, tmp_path):
    file = pretty(tmp_path, {"x": [1, 2]})
    await by_library(requests)(f"http://{rest.gateway.rest_address}/inference", file)
    said = " ".join((await run(rest, "explain", file, "--route", "m")).split())
    assert ": hit (" in said and "`accept-encoding: gzip, deflate" in said and "json.dumps" in said
    assert ": miss: " in await run(rest, "explain", file, "--route", "m", "-H", "accept-encoding:")


async def test_a_put_is_purged_too(start, tmp_path):
    rest = await start(routes=[{"path": "/a", "ignore_response_headers": ["cache-control"]}])
    (file := tmp_path / "cat.jpg").write_bytes(b"\xff\xd8")
    url = f"http://{rest.gateway.rest_address}/a"
    assert [await by_curl(url, "-T", file) for _ in "12"] == ["miss", "hit"]
    await run(rest, "purge", "/a", "--request", file)
    assert await by_curl(url, "-T", file) == "miss"


@pytest.mark.parametrize(
    ("vary", "statuses"),
    [({}, ["miss", "hit", "hit"]), ({"vary": "Accept"}, ["miss", "miss", "hit"])],
)
async def test_only_the_usual_accepts_share_an_embedding(rest, server, vary, statuses):
    async def embed(_request):
        return web.json_response({"data": [{"index": 0, "embedding": [1.0]}]}, headers=vary)

    server.handler, line = embed, "POST /embeddings HTTP/1.1"
    accepts = [["Accept: application/json"], ["Accept: */*"], [], ["Accept: text/csv"]]
    answers = [await rest.ask(message(b'{"input":"a"}', *each, start=line)) for each in accepts]
    assert [each.status for each in answers] == [*statuses, "miss"]
