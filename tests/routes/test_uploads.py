"""Multipart uploads: they hit whatever their boundary, and never wrongly."""

import asyncio
import gzip
import hashlib
import random
import socket
from email import message_from_bytes

import openai
import pytest
import requests
from aiohttp import web

from infercache.apis.multipart import Upload
from infercache.apis.opaque import OPAQUE_API
from infercache.apis.post import PostHead
from infercache.protocol.call import Call
from infercache.upstream.http_connection import ConnectionOwner, HttpConnection
from infercache.upstream.http_request import HttpRequest
from tests.rest.clients import message
from tests.stores.test_post_formats import SPACE
from tests.support.scripted import Gate, until

NAMED = b'Content-Disposition: form-data; name="f"'
FORM = b"--@\r\n" + NAMED + b"\r\n\r\nabc\r\n--@--\r\n"
KIND = b"multipart/form-data; boundary=@"
BOUNDARIES = (b"0123456789abcdef", b"----Another.0ne_Which-Is-L0nger")


def upload(rest, boundary, form=FORM, path="/inference"):
    kind = "Content-Type: " + KIND.replace(b"@", boundary).decode()
    sent = message(form.replace(b"@", boundary), kind, start=f"POST {path} HTTP/1.1")
    return asyncio.create_task(rest.ask(sent))


def read(boundary, form=FORM, kind=KIND, *headers):
    head = PostHead("m", "", "/a", [(b"content-type", kind.replace(b"@", boundary)), *headers])
    return OPAQUE_API.read(head, form.replace(b"@", boundary))


def key(post):
    return OPAQUE_API.key(SPACE, Call.on_behalf(()).keyed, post)


def parts_in(kind, body):
    """What the standard library's parser makes of an upload."""
    parsed = message_from_bytes(b"Content-Type: %b\r\n\r\n%b" % (kind, body))
    return [(each.items(), each.get_payload(decode=True)) for each in list(parsed.walk())[1:]]


def transcript(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def transcriber(server):
    async def transcribe(request):
        await server.echo(request)
        seen = server.seen[-1]
        parts = parts_in(seen.headers["content-type"].encode(), seen.body)
        return web.json_response({"text": transcript(parts[-1][1])})

    server.handler = transcribe


async def by_curl(url, path):
    words = ["curl", "-sS", "--noproxy", "*", "-F", "model=m", "-F", f"file=@{path}", url]
    curl = await asyncio.create_subprocess_exec(*words, stdout=asyncio.subprocess.PIPE)
    return (await curl.communicate())[0].decode()


async def by_requests(url, path):
    files = {"file": (path.name, path.read_bytes())}
    return (await asyncio.to_thread(requests.post, url, {"model": "m"}, files=files)).text


async def by_openai(url, path):
    base_url = url.removesuffix("/audio/transcriptions")
    async with openai.AsyncOpenAI(base_url=base_url, api_key="key") as client:
        return (await client.audio.transcriptions.create(model="m", file=path)).text


@pytest.mark.usefixtures("transcriber")
@pytest.mark.parametrize("send", [by_curl, by_requests, by_openai])
async def test_a_real_client_hits_with_the_same_file_only(start, server, tmp_path, send):
    rest, path = await start(routes=[{"path": "/v1/*"}]), tmp_path / "a.wav"
    url = f"http://{rest.gateway.rest_address}/v1/audio/transcriptions"
    sounds = [random.Random(size).randbytes(size) for size in (5000, 1_200_000)]
    for sound in [*sounds, sounds[0][:-1] + b"!"] * 3:
        path.write_bytes(sound)
        assert transcript(sound) in await send(url, path)
    assert len(server.seen) == 3


@pytest.mark.parametrize("path", ["/inference", "/embeddings"])
async def test_an_upload_goes_upstream_as_it_came_and_hits_on_any_route(rest, server, path):
    server.answer(body=b"a cat")
    assert [(await upload(rest, each, path=path)).status for each in BOUNDARIES] == ["miss", "hit"]
    (seen,) = server.seen
    assert seen.body == FORM.replace(b"@", BOUNDARIES[0])
    assert seen.headers["content-type"].encode() == KIND.replace(b"@", BOUNDARIES[0])


@pytest.mark.parametrize("where", ["body", "header", "gzip", "unreadable", "error"])
async def test_a_response_that_quotes_the_boundary_reaches_no_other_caller(rest, server, where):
    gate = Gate()

    async def quote(request):
        await gate.pass_through()
        kind = request.headers["content-type"]
        body, headers = {
            "header": (b"a", {"content-type": kind}),
            "gzip": (gzip.compress(kind.encode()), {"content-encoding": "gzip"}),
            "unreadable": (kind.encode().hex().encode(), {"content-encoding": "br"}),
        }.get(where, (kind.encode(), {}))
        status = 400 if where == "error" else 200
        return web.Response(status=status, body=body, headers=headers)

    server.handler, calls = quote, [upload(rest, each) for each in BOUNDARIES]
    await until(lambda: rest.lookups() == 2)
    gate.open()
    answers = [await each for each in calls] + [await upload(rest, b"a-third-boundary")]
    assert len({(each.body, each.headers["content-type"]) for each in answers}) == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"--@\r\n", b"preamble\r\n--@\r\n"),
        (b"--@\r\n", b"--@ \r\n"),
        (b"--@\r\n", b"--@\n"),
        (b"\r\n\r\n", b"\n\n"),
        (b"\r\n\r\n", b"\r\n"),
        (b"\r\n\r\n", b"\r\n folded\r\n\r\n"),
        (b"\r\n\r\n", b"\r\nContent-Length: 30\r\n\r\n"),
        (b"\r\n\r\n", b"\r\nContent-Type: Multipart/mixed; boundary=0\r\n\r\n"),
        (b"abc", b"a@c"),
        (b"abc", b"a\r\n--@x\r\n\r\nc"),
        (b"abc", b"a\r\n--@--\r\n\r\nc"),
        (b"abc\r\n", b"abc\n"),
        (b'"f"', b'"@"'),
        (b"--@--\r\n", b""),
        (b"--@--\r\n", b"--@\r\n"),
        (b"--@--\r\n", b"--@--\r\nepilogue"),
        (b"abc", b"\r\n--@\r\n\r\n" * 1024),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_body_that_servers_could_cut_differently_is_keyed_by_its_bytes(old, new):
    one, other = (read(each, FORM.replace(old, new)) for each in BOUNDARIES)
    assert not isinstance(one, Upload) and key(one) != key(other)


@pytest.mark.parametrize(
    ("kind", "headers", "is_shared"),
    [
        (b'Multipart/Form-Data; charset=utf-8; boundary="@"', [], True),
        (b"multipart/mixed;boundary=@; charset=UTF-8", [], True),
        (KIND + b"; boundary=other", [], False),
        (KIND + b"; boundary*=other", [], False),
        (b"text/plain; boundary=@", [], False),
        (KIND, [(b"content-type", b"text/plain")], False),
        (KIND, [(b"content-encoding", b"gzip")], False),
    ],
)
def test_the_boundary_must_be_named_in_one_way(kind, headers, is_shared):
    one, other = (key(read(each, FORM, kind, *headers)) for each in BOUNDARIES)
    assert (one == other) == is_shared


@pytest.mark.parametrize("shift", range(-18, 3))
def test_a_boundary_is_found_across_the_windows_of_a_search(shift):
    start = FORM.replace(b"@", BOUNDARIES[0]).index(b"abc")
    filler = bytes((1 << 20) + 2 + len(BOUNDARIES[0]) - start + shift)
    assert isinstance(read(BOUNDARIES[0], FORM.replace(b"abc", filler)), Upload)
    assert not isinstance(read(BOUNDARIES[0], FORM.replace(b"abc", filler + b"@")), Upload)


def test_uploads_share_a_key_exactly_when_a_parser_finds_the_same_parts():
    draw, parts_by_key, keys_by_form = random.Random(27), {}, {}
    headers = [NAMED, NAMED + b'; filename="a"', NAMED + b"\r\nContent-Type: text/plain"]
    contents = [b"", b"a", b"ab", b"b", b"\r\n", b"\n", b"--", b"\r\n--", b"\r\n\r\n"]
    damage = [b"@", b"--@", b"\r\n--@\r\n", b"\n--@\n", b"\r\n--@--", b"\r\n--0123", b"\r", b"-"]
    for _ in range(2000):
        parts = [(draw.choice(headers), draw.choice(contents)) for _ in range(draw.randint(1, 2))]
        form = b"".join(b"--@\r\n%b\r\n\r\n%b\r\n" % part for part in parts) + b"--@--\r\n"
        if is_damaged := draw.random() < 0.5:
            at = draw.randrange(len(form))
            form = form[:at] + draw.choice(damage) + form[at + draw.randrange(3) :]
        for boundary in (b"0123", b"0123--", b"--0123", draw.randbytes(8).hex().encode()):
            post = read(boundary, form)
            found = parts_in(post.head.header(b"content-type"), post.body)
            assert parts_by_key.setdefault(key(post), found) == found, post.body
            if not is_damaged and len(boundary) == 16:
                assert keys_by_form.setdefault(form, key(post)) == key(post)
    assert len(set(keys_by_form.values())) == len(keys_by_form) > 300


async def test_a_refusal_is_read_even_if_the_upload_breaks_first():
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, connection = await loop.create_connection(
            lambda: HttpConnection(ConnectionOwner()), *listener.getsockname()
        )
        accepted, _ = listener.accept()

    async def pieces():
        yield b"a"
        await asyncio.sleep(0)
        with accepted:  # it closes with the request unread, and so resets the connection
            accepted.sendall(b"HTTP/1.1 413 Too Large\r\ncontent-length: 3\r\n\r\nbig")
        yield bytes(1 << 20)

    request = HttpRequest("POST", "/", [], pieces(), 1 + (1 << 20))
    response = connection.send(b"POST / HTTP/1.1\r\n\r\n", request)
    assert (await response.read(), response.status) == (b"big", 413)
