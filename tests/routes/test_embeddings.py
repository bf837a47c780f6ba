"""An embeddings route, input by input, before a scripted server."""

import asyncio
import base64
import json

import numpy as np
import orjson
import pytest
from aiohttp import web

from tests.support.scripted import Gate, until


class Embedder:
    """An item shows its input and fields, and items come reversed. Each character is a token."""

    def __init__(self):
        self.bodies, self.gate, self.weight, self.extra = [], None, 1, {}

    @property
    def asked(self):
        return [json.loads(body)["input"] for body in self.bodies]

    def respond(self, fields):
        given = fields["input"]
        inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        if "bad" in inputs:
            return 400, {"error": f"input {inputs.index('bad')} is bad"}
        others = {key: value for key, value in fields.items() if key != "input"}
        data = [
            {"index": at, "embedding": [self.weight * len(each) / 7], "of": [each, others]}
            for at, each in enumerate(inputs)
        ]
        usage = {"total_tokens": sum(map(len, inputs)), "details": None}
        return 200, {"id": len(self.bodies), "data": data[::-1], "usage": usage, **self.extra}

    async def __call__(self, request):
        self.bodies.append(body := await request.content.read())
        if self.gate:
            await self.gate.pass_through()
        status, document = self.respond(json.loads(body))
        response = web.json_response(document, status=status)
        if "gzip" in request.headers.get("accept-encoding", ""):
            response.enable_compression()
        return response


@pytest.fixture
def embedder(server):
    server.handler = Embedder()
    return server.handler


def embed(rest, given, headers=None, **fields):
    return rest.post(json.dumps({**fields, "input": given}).encode(), headers, "/embeddings")


def items(document):
    return sorted(document["data"], key=lambda item: item["index"])


async def test_only_missing_inputs_go_upstream_once_each(rest, embedder):
    calls = [
        (["a", "bb"], "miss"),
        (['c\n"é', "bb", 'c\n"é', "a", "d"], "partial"),
        ("d", "hit"),
        (["bb", "bb"], "hit"),
        ([7, 8], "miss"),
        ([[7], [7, 8], [8]], "partial"),
        (["[7]"], "miss"),
    ]
    for given, status in calls:
        answer = await embed(rest, given, model="x")
        _, expected = embedder.respond({"model": "x", "input": given})
        assert (answer.status, items(answer.json)) == (status, items(expected))
        assert answer.headers["content-type"] == "application/json; charset=utf-8"
    assert embedder.asked == [["a", "bb"], ['c\n"é', "d"], [7, 8], [[7], [8]], ["[7]"]]


async def test_a_batch_that_all_misses_goes_and_comes_back_byte_for_byte(rest, embedder):
    body = b'{ "z": 1,  "input": "a", "model": "x" }'
    answer = await rest.post(body, path="/embeddings")
    assert embedder.bodies == [body]
    assert answer.body == json.dumps(embedder.respond(json.loads(body))[1]).encode()


async def test_every_other_field_is_keyed_in_any_order(rest, embedder):
    variants = [{}, {"dimensions": 8}, {"dimensions": 8.0}, {"new": {"a": [1]}}, {"user": None}]
    for status in ("miss", "hit"):
        for fields in variants:
            answer = await embed(rest, "a", **fields)
            assert (answer.status, answer.json["data"][0]["of"]) == (status, ["a", fields])
    await embed(rest, "a", one=1, two=2)
    assert (await embed(rest, "a", two=2, one=1)).status == "hit"
    assert (await embed(rest, "a", {"authorization": "b"})).status == "miss"
    assert (await embed(rest, "a", {"accept-encoding": "br"})).status == "hit"


async def test_usage_is_exact_for_a_repeat_and_close_otherwise(rest, embedder):
    async def tokens(given):
        return (await embed(rest, given)).json["usage"]

    batch = ["a" * 11, "b" * 50, "c" * 200]
    for given, total in ((batch, 261), (batch, 261), (batch[::-1], 261), ("dd", 2), ("dd", 2)):
        assert await tokens(given) == {"total_tokens": total, "details": None}
    assert (await tokens(batch[1:]))["total_tokens"] == pytest.approx(250, rel=0.05)
    await tokens([[1, 2, 3], [4]])
    assert (await tokens([4]))["total_tokens"] == 1


async def test_a_refusal_is_the_one_that_the_whole_batch_gets(rest, embedder):
    await embed(rest, "a")
    answer = await embed(rest, ["a", "b", "bad"])
    assert (answer.code, answer.json) == (400, {"error": "input 2 is bad"})
    assert (await embed(rest, "b")).status == "miss"


async def test_overlapping_batches_in_flight_share_their_inputs(rest, embedder):
    embedder.gate, calls = Gate(), []
    for given in (["a", "b"], ["b", "c"]):
        calls.append(embed(rest, given))
        await embedder.gate.reached(len(calls))
    calls.append(embed(rest, ["c", "a"]))
    await until(lambda: rest.lookups() == 3)
    embedder.gate.open()
    answers = await asyncio.gather(*calls)
    assert ["".join(item["of"][0] for item in items(a.json)) for a in answers] == ["ab", "bc", "ca"]
    assert embedder.asked == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    "body",
    [
        b"not JSON",
        b'["a"]',
        b'{"inputs": ["a"]}',
        b'{"input": []}',
        b'{"input": ["a", ""]}',
        b'{"input": ["a", [1]]}',
        b'{"input": [1, true]}',
        b'{"input": [1.0]}',
        b'{"input": [{"image": "a"}]}',
        b'{"input": "a", "input": "b"}',
        b'{"input": "\\ud800"}',
        b'{"input": "a", "x": NaN}',
        b'\xef\xbb\xbf{"input": "a"}',
        b'{"input": ["a", "b"], "late_chunking": true}',
        b'{"input": ["a", "b"], "titles": ["c", "d"]}',
        pytest.param(b"[" * 100_000, id="deep"),
        pytest.param(json.dumps({"input": ["a"] * 2049}).encode(), id="many"),
    ],
)
async def test_any_other_body_is_handled_whole(rest, server, body):
    answers = [await rest.post(body, path="/embeddings") for _ in range(2)]
    assert [(each.status, each.body) for each in answers] == [("miss", body), ("hit", body)]
    assert not any("infercache-via" in each.headers for each in answers)


@pytest.mark.parametrize(
    "extra",
    [
        {"data": []},
        {"data": [{"index": 0, "embedding": [1]}] * 2},
        {"data": [{"embedding": [1]}, {"embedding": [2]}]},
        {"data": "none"},
        {"sparse": [1, 2]},
    ],
)
async def test_a_response_that_is_not_by_input_passes_and_is_not_stored(rest, embedder, extra):
    await embed(rest, "a")
    embedder.extra = extra
    for given in (["b", "c"], ["a", "b", "c"]):
        answer = await embed(rest, given)
        assert answer.body == json.dumps(embedder.respond({"input": given})[1]).encode()
        assert answer.headers["infercache-reason"] == "uncacheable"
    assert rest.entries_in_memory() == 1


async def test_a_batch_of_the_largest_size_is_cached(rest, embedder):
    given = [f"{number:0300}" for number in range(2048)]
    miss, hit = await embed(rest, given), await embed(rest, given)
    assert (hit.status, items(hit.json)) == ("hit", items(miss.json))


def vector_for(text, encoding_format):
    numbers = np.arange(3072, dtype="<f4") / 7 + int(text)
    return base64.b64encode(numbers).decode() if encoding_format == "base64" else numbers.tolist()


@pytest.fixture
def wide(server):
    """The server gives vectors of 3,072 floats, at no stated length. Returns its batches' sizes."""
    sizes = []

    async def handler(request):
        fields = json.loads(await request.content.read())
        sizes.append(len(fields["input"]))
        data = [
            {"index": at, "embedding": vector_for(text, fields.get("encoding_format"))}
            for at, text in enumerate(fields["input"])
        ]
        response = web.Response(body=orjson.dumps({"data": data}), content_type="application/json")
        response.enable_chunked_encoding()
        return response

    server.handler = handler
    return sizes


def texts(start, stop):
    return [str(number) for number in range(start, stop)]


@pytest.mark.parametrize(("encoding_format", "count"), [("float", 200), ("base64", 2048)])
async def test_a_response_of_many_megabytes_is_cached_by_input(start, wide, encoding_format, count):
    """It is joined in a thread, stored in several turns, and written from its rows in several."""
    rest, half = await start(caches={"local": {"size": "256MiB"}}), count // 2
    for first, status in ((0, "miss"), (0, "hit"), (half, "partial"), (half, "hit")):
        given = texts(first, first + count)
        answer = await embed(rest, given, encoding_format=encoding_format)
        assert answer.status == status
        assert orjson.loads(answer.body)["data"] == [
            {"index": at, "embedding": vector_for(text, encoding_format)}
            for at, text in enumerate(given)
        ]
    assert (wide, rest.entries_in_memory()) == ([count, half], count + half)


async def test_a_large_hit_counts_as_bytes_in_flight(start, wide):
    rest = await start(limits={"bytes_in_flight": "4MiB"})
    for first in range(0, 160, 20):
        await embed(rest, texts(first, first + 20), encoding_format="base64")
    for count, code in [(100, 200)] * 3 + [(160, 429), (100, 200)]:
        assert (await embed(rest, texts(0, count), encoding_format="base64")).code == code


async def test_a_response_too_large_to_hold_passes_and_later_ones_are_cached_by_input(start, wide):
    rest = await start(limits={"message_size": "512KiB"})
    assert len((await embed(rest, texts(0, 31))).json["data"]) == 31
    assert rest.entries_in_memory() == 0
    await until(lambda: rest.counts("embed").calls == {("miss", "too-large"): 1})
    for first, status in ((0, "miss"), (8, "partial")):
        answer = await embed(rest, texts(first, first + 16), encoding_format="base64")
        assert answer.status == status


@pytest.mark.parametrize(("weight", "verdict"), [(1.001, "same"), (2, "changed")])
async def test_verification_skips_the_id_and_usage(rest, embedder, weight, verdict):
    await embed(rest, ["a", "b" * 40])
    embedder.weight = weight
    rest.clock.advance(30)
    await embed(rest, "a")
    await rest.verified()
    assert rest.counts("embed").verifications == {verdict: 1}


@pytest.mark.parametrize(
    ("rule", "statuses"),
    [
        ({"rows": False}, ["miss", "miss", "hit"]),
        ({"cache": False}, ["bypass"] * 3),
        ({"cache": "shadow"}, ["bypass"] * 3),
        ({"normalize": {"text": ["casefold"]}}, ["miss", "hit", "hit"]),
    ],
)
async def test_a_rule_tunes_it(start, embedder, rule, statuses):
    rest = await start(models=[{"match": "embed", **rule}])
    answers = [await embed(rest, given) for given in (["a", "b"], ["A"], ["A"])]
    assert [each.status for each in answers] == statuses
    assert [len(each.json["data"]) for each in answers] == [2, 1, 1]
