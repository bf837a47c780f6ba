"""REST inferences that are cached as they came, before a scripted server."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from tests.rest.clients import INFER, Rest, body_for
from tests.routes.test_commands import as_curl, run
from tests.support.scripted import Gate, until

OUTPUTS = '"outputs": [{"name": "y", "datatype": "UINT8", "shape": [1], "data": [%d]}]'
either_way = pytest.mark.parametrize("workers", [1, 2])


class Model:
    """Writes its JSON by `template`, in which ID stands for the request's `id` and its key."""

    def __init__(self):
        self.template, self.weight, self.headers = "{ID, OUTPUTS}", 1, {}
        self.gate, self.bodies = None, []

    def body(self, request_id):
        members = self.template.strip("{}").split(", ")
        kept = [each for each in members if each != "ID" or request_id]
        text = f"{{{', '.join(kept)}}}".replace("OUTPUTS", OUTPUTS % self.weight)
        return text.replace("ID", f'"id": {json.dumps(request_id)}').encode()

    async def __call__(self, request):
        self.bodies.append(body := await request.content.read())
        is_compressed = "content-encoding" in request.headers
        request_id = json.loads(gzip.decompress(body) if is_compressed else body).get("id")
        if self.gate:
            await self.gate.pass_through()
        headers = {name: value.format(request_id) for name, value in self.headers.items()}
        return web.Response(
            body=self.body(request_id), headers=headers, content_type="application/json"
        )


@pytest.fixture
def model(server):
    server.handler = Model()
    return server.handler


@pytest.fixture
async def rest(start, server, model):
    return await start([server.url])


@pytest.mark.parametrize("template", ["{ID, OUTPUTS}", "{OUTPUTS, ID}", '{"a": 1, ID, OUTPUTS}'])
@pytest.mark.parametrize("first", [{"id": "the-first"}, {}])
async def test_a_hit_has_its_callers_id_or_none(rest, model, template, first):
    model.template = template
    assert (await rest.post(body_for(**first))).status == "miss"
    for fields in ({"id": "b"}, {}, {"id": 'é"\\\n' * 40}):
        hit, expected = await rest.post(body_for(**fields)), model.body(fields.get("id"))
        assert (hit.status, hit.json) == ("hit", json.loads(expected))
        assert hit.body == expected or not first
    assert model.bodies == [body_for(**first)]


@pytest.mark.parametrize("blank", ['""', "null"])
async def test_a_server_that_writes_a_blank_id_for_none_does_so_on_hits(rest, model, blank):
    model.template = f'{{"id": {blank}, OUTPUTS}}'
    miss, hit = [await rest.post() for _ in range(2)]
    assert (hit.status, hit.body) == ("hit", miss.body)
    named = await rest.post(body_for(id="mine"))
    assert (named.status, named.body) == ("hit", miss.body.replace(blank.encode(), b'"mine"'))


async def test_a_server_that_gives_no_ids_gives_none_on_hits(start, server, upstream, model):
    upstream.kind, model.template = "kserve", "{OUTPUTS}"
    rest = await start([server.url])
    miss = await rest.post(body_for(id="first"))
    for fields in ({"id": "second"}, {}):
        hit = await rest.post(body_for(**fields))
        assert (hit.status, hit.body) == ("hit", miss.body)


async def test_only_the_requests_own_id_is_left_out_of_its_key(rest):
    for value in ("a", "b"):
        body = json.dumps({"parameters": {"id": value}, **json.loads(body_for(id="same"))})
        assert (await rest.post(body.encode())).status == "miss"


async def test_rest_and_grpc_are_cached_apart(rest):
    statuses = [(await each()).status for each in (rest.infer, rest.post) * 2]
    assert statuses == ["miss", "miss", "hit", "hit"]


async def test_calls_that_join_get_their_own_ids_in_body_and_headers(rest, model):
    model.gate, model.headers = Gate(), {"ce-id": "{}", "ce-requestid": "{}", "x-id": "{}"}
    ids = ["first-caller", "second-caller", "third"]
    calls = [rest.post(body_for(id=ids[0]))]
    await model.gate.reached()
    calls += [rest.post(body_for(id=each)) for each in ids[1:]]
    await until(lambda: rest.lookups() == 3)
    model.gate.open()
    answers = await asyncio.gather(*calls)
    assert [each.status for each in answers] == ["miss", "coalesced", "coalesced"]
    for request_id, answer in zip(ids, answers, strict=True):
        assert answer.body == model.body(request_id)
        assert answer.headers["ce-id"] == answer.headers["ce-requestid"] == request_id
    assert not any(ids[0] in str(each.headers) for each in answers[1:])


async def test_an_id_cannot_add_a_header_to_a_hit(rest, model):
    model.headers = {"ce-id": "{}"}
    await rest.post(body_for(id="first"))
    hit = await rest.post(body_for(id="a\r\nx-added: 1"))
    assert (hit.status, hit.json["id"]) == ("hit", "a\r\nx-added: 1")
    assert "x-added" not in hit.headers and "ce-id" not in hit.headers


@pytest.mark.parametrize("where", ["body", "header"])
async def test_an_id_that_is_quoted_elsewhere_reaches_no_other_caller(rest, model, where):
    if where == "body":
        model.template = '{ID, "parameters": {"for": "the-first-id"}, OUTPUTS}'
    else:
        model.headers = {"ce-subject": "calls/{}"}
    first = await rest.post(body_for(id="the-first-id"))
    assert (first.status, first.body) == ("miss", model.body("the-first-id"))
    assert (await rest.post(body_for(id="the-second-id"))).status == "miss"


@either_way
@pytest.mark.parametrize("is_compressed", [False, True])
async def test_new_weights_are_found_by_verification(start, server, model, is_compressed, workers):
    def post(request_id):
        body = body_for(id=request_id)
        if is_compressed:
            return rest.post(gzip.compress(body), {"Content-Encoding": "gzip"})
        return rest.post(body)

    rest = await start([server.url], workers=workers)
    await post("first")
    for weight, verdicts in ((1, {"same": 1}), (2, {"same": 1, "changed": 1})):
        model.weight = weight
        rest.clock.advance(31)
        assert (await post(f"call-{weight}")).status == "hit"
        await rest.verified()
        assert rest.counts().verifications == verdicts
    assert (await post("last")).body == model.body("last")


async def test_a_purge_of_an_exact_body_leaves_the_other_answers(rest, tmp_path):
    async def statuses():
        bodies = [body_for(data, id="an-id") for data in (b"a", b"b")]
        return [(await as_curl(rest, body, INFER)).status for body in bodies]

    await statuses()
    (file := tmp_path / "body.json").write_bytes(body_for(b"a"))
    await run(rest, "purge", "m", "--request", file, "--route", INFER)
    assert await statuses() == ["miss", "hit"]
    assert await statuses() == ["hit", "hit"]


@pytest.mark.parametrize("names_the_upstream", [True, False])
async def test_a_recording_is_replayed_offline(start, server, model, tmp_path, names_the_upstream):
    caches = {"disk": {"path": tmp_path}}
    recorder = await start([server.url], caches=caches)
    await recorder.post(body_for(id="recorded"))
    await recorder.gateway.drain()
    recorder.clock.advance(365 * 86400)
    urls = [server.url] * names_the_upstream
    player = await start(urls, caches=caches, offline=True, clock=recorder.clock)
    hit = await player.post(body_for(id="replayed"))
    assert (hit.status, hit.body) == ("hit", model.body("replayed"))
    assert (await player.post(body_for(b"other"))).code == 404
    assert len(model.bodies) == 1


async def test_with_urls_alone_the_model_is_unknown_and_its_calls_are_relayed(server, model):
    async with Rest(upstreams={"default": {"urls": [server.url]}}, models=[]) as rest:
        for _ in range(2):
            answer = await rest.post(body_for(id="a"))
            assert (answer.status, answer.body) == ("bypass", model.body("a"))
            assert answer.headers["infercache-reason"] == "unknown-model"
