"""A REST inference is the gRPC call that it stands for."""

import asyncio
import random
import threading
import zlib

import grpc
import pytest

from tests.rest.clients import INFER, binary_for, body_for, message
from tests.support.harness import request_for
from tests.support.scripted import ScriptedModel, Step, until


async def test_curl_gets_a_hit(rest):
    url = f"http://{rest.gateway.rest_address}{INFER}"
    for status in (b"miss", b"hit"):
        command = "curl", "-si", "--noproxy", "*", "-d", body_for(b"a"), url
        curl = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        printed, _ = await curl.communicate()
        assert b"infercache-status: %b\r\n" % status in printed
        assert b'"data":[119,49,58,97]' in printed


async def test_one_entry_serves_grpc_json_and_binary(rest, upstream):
    assert (await rest.infer(request_for(b"abc"))).status == "miss"
    as_json, as_binary = (
        await rest.post(body_for(b"abc", id="7")),
        await rest.post(*binary_for(b"abc")),
    )
    assert (as_json.status, as_json.output, as_json.json["id"]) == ("hit", b"w1:abc", "7")
    assert (as_binary.status, as_binary.output) == ("hit", b"w1:abc")
    assert as_json.headers["infercache-tier"] == "local"
    assert len(upstream.inferences) == 1


@pytest.mark.parametrize("size", [40_000, 70_000, 600_000, (2 << 20) + 5])
async def test_large_bodies_arrive_whole_and_leave_the_connection_usable(rest, size):
    data = random.Random(size).randbytes(size)
    body, headers = binary_for(data)
    raw = await rest.connect()
    raw.send(message(body, *map(": ".join, headers.items())) * 2 + message())
    answers = [await raw.answer() for _ in range(3)]
    assert [each.output for each in answers] == [b"w1:" + data] * 2 + [b"w1:x"]
    assert [each.status for each in answers] == ["miss", "hit", "miss"]
    assert (await rest.infer(request_for(data))).status == "hit"
    assert rest.rest_listener.bytes_in_flight == 0


async def test_large_json_is_read_and_written_off_the_loop(rest):
    data = random.Random(1).randbytes(200_000)
    before = set(threading.enumerate())

    def started_a_thread():
        return any(each.name.startswith("rest") for each in set(threading.enumerate()) - before)

    await rest.post()
    assert not started_a_thread()
    answers = [await rest.post(body_for(data)) for _ in range(2)]
    assert [(each.status, each.output[3:]) for each in answers] == [("miss", data), ("hit", data)]
    assert started_a_thread()


async def test_transport_headers_are_neither_keyed_nor_forwarded(rest, upstream):
    own = (
        "Accept: text/x",
        "Accept-Encoding: br",
        "Content-Type: text/plain",
        "Connection: keep-alive, X-Hop",
        "X-Hop: 1",
        "Keep-Alive: timeout=5",
        "TE: gzip",
        "Grpc-Timeout: 1n",
        "X-Request-Id: 7",
    )
    assert (await rest.ask(message(None, *own))).status == "miss"
    assert dict(upstream.inferences[0].metadata) == {"x-request-id": "7"}
    assert (await rest.infer()).status == "hit"
    assert (await rest.post()).status == "hit"


async def test_other_headers_are_keyed_and_reach_the_model(rest, upstream):
    raw = await rest.connect()
    for org, status in (("a", "miss"), ("b", "miss"), ("a", "hit")):
        lines = f"X-Org:  {org} ", "X-Empty:", "X-Key-Bin: YQ=="
        assert (await raw.ask(message(None, *lines))).status == status
    sent = {"x-org": "b", "x-empty": "", "x-key-bin": b"a"}
    assert dict(upstream.inferences[1].metadata) == sent
    assert (await rest.infer(metadata=sent.items())).status == "hit"
    assert (await raw.ask(message())).status == "miss"


@pytest.mark.parametrize(
    "line", ["X-Org: caf\xe9", "X-Org: a\tb", "X~Org: a", "X-Bin: a*", "X-Request-Id: \xff"]
)
async def test_a_header_that_grpc_cannot_carry_is_named(rest, upstream, line):
    answer = await rest.ask(message(None, line))
    assert (answer.code, line.partition(":")[0].lower() in answer.error) == (400, True)
    assert not upstream.inferences


async def test_cache_control_and_coalescing_apply(rest, upstream):
    gate = upstream.hold()
    first = rest.infer()
    await gate.reached()
    second = rest.post()
    await until(lambda: rest.rest_listener.calls_in_flight)
    assert "infercache_calls_in_flight 2" in (await rest.scrape_ops()).replace(".0\n", "\n")
    gate.open()
    assert [(await first).status, (await second).status] == ["miss", "coalesced"]
    bypassed = await rest.post(headers={"Cache-Control": "no-store"})
    assert (bypassed.status, bypassed.headers["infercache-reason"]) == ("bypass", "no-store")


async def test_the_path_names_the_model_and_version(rest, upstream):
    upstream.models["a b"] = ScriptedModel(versions=("1", "2"))
    answer = await rest.post(path="/v2/models/a%20b/versions/1/infer?x=1")
    assert (answer.json["model_name"], answer.json["model_version"]) == ("a b", "1")
    unknown = await rest.post(path="/v2/models/none/infer")
    assert (unknown.code, unknown.error) == (404, "no model is named 'none'")


async def test_an_upstreams_error_and_metadata_come_back_but_frame_nothing(rest, upstream):
    trailers = (("x-cost", "3"), ("content-encoding", "gzip"), ("proxy-authenticate", "a"))
    code = grpc.StatusCode.UNAVAILABLE
    upstream.script(Step(code=code, details="a\r\nb: c", trailers=trailers))
    answer = await rest.ask(message())
    assert (answer.code, answer.error, answer.headers["x-cost"]) == (503, "a\r\nb: c", "3")
    assert not {"content-encoding", "proxy-authenticate", "b"} & set(answer.headers)


async def test_an_untranslatable_request_names_its_field_and_the_setting(rest, upstream):
    answer = await rest.post(body_for().replace(b"[120]", b"[300]"))
    assert answer.code == 400
    assert "data" in answer.error
    assert "upstreams.default.urls" in answer.error
    assert not upstream.inferences


@pytest.mark.parametrize(("name", "bits"), [("gzip", 31), ("deflate", 15)])
@pytest.mark.parametrize("size", [2000, 100_000])
async def test_compression_both_ways(rest, name, bits, size):
    body = zlib.compress(body_for(b"z" * size), wbits=bits)
    lines = f"Content-Encoding: {name}", f"Accept-Encoding: br, identity;q=0.1, {name};q=0.5"
    for status in ("miss", "hit"):
        answer = await rest.ask(message(body, *lines))
        assert (answer.status, answer.headers["content-encoding"]) == (status, name)
        answer.body = zlib.decompress(answer.body, bits)
        assert answer.output == b"w1:" + b"z" * size
    plain = await rest.ask(message(body_for(b"z" * size), f"Accept-Encoding: {name};q=0"))
    assert (plain.status, plain.output) == ("hit", answer.output)


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (b"nonsense", "Content-Encoding: gzip", "does not decompress"),
        (zlib.compress(body_for())[:-2], "Content-Encoding: deflate", "cut short"),
        (body_for(), "Content-Encoding: br", "'br' is not gzip"),
        (body_for(), "Inference-Header-Content-Length: -1", "whole number"),
        (b'{"a":' + b"[" * 5000 + b"]" * 5000 + b"}", "X: y", "nested"),
    ],
    ids=range(5),
)
async def test_a_bad_body_fails_only_its_request(rest, body, line, words):
    raw = await rest.connect()
    answer = await raw.ask(message(body, line))
    assert (answer.code, words in answer.error) == (400, True), answer.error
    assert (await raw.ask(message())).code == 200
