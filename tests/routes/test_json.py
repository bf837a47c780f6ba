"""A JSON route: what its key leaves out, and that no caller sees another's ignored values."""

import asyncio
import html
import json
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web

from tests.support.scripted import Gate, until

ROUTE = {"path": "/predict", "name": "m", "api": "json"}
IGNORED = {**ROUTE, "ignore_fields": ["request_id", "meta.sent_at"]}


class Service:
    """Answers with what `respond` makes of a request's fields."""

    def __init__(self):
        self.bodies, self.gate, self.headers = [], None, {}
        self.respond = lambda fields: {"label": fields["text"].upper()}

    async def __call__(self, request):
        self.bodies.append(body := await request.content.read())
        if self.gate:
            await self.gate.pass_through()
        answer = self.respond(json.loads(body))
        text = answer if isinstance(answer, str) else json.dumps(answer)
        response = web.Response(text=text, content_type="application/json", headers=self.headers)
        response.enable_compression()
        return response


@pytest.fixture
def service(server):
    server.handler = Service()
    return server.handler


@pytest.fixture
async def rest(start):
    return await start(routes=[IGNORED])


def ask(rest, body=None, **fields):
    body = json.dumps({"text": "cat", **fields}).encode() if body is None else body
    return rest.post(body, {"content-type": "application/json"}, "/predict")


async def test_sixty_calls_with_their_own_ids_and_white_space_run_once(rest, service):
    sent = []
    for call in range(60):
        fields = [("text", "cat"), ("meta", {"sent_at": 1.8e9 + call, "lang": "en"})]
        fields.insert(call % 3, ("request_id", f"call-{call}"))
        sent.append(json.dumps(dict(fields), indent=call % 5 or None).encode())
    answers = [await ask(rest, body) for body in sent]
    assert [each.status for each in answers] == ["miss"] + ["hit"] * 59
    assert [each.json for each in answers] == [{"label": "CAT"}] * 60
    assert service.bodies == sent[:1]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"n":1}', '{"n":1.0}'),
        ('{"n":1e2}', '{"n":100.0}'),
        ('{"n":0}', '{"n":-0}'),
        ('{"n":0.10000000000000000001}', '{"n":0.1}'),
        ('{"n":18446744073709551617}', '{"n":18446744073709551616}'),
        ('{"a":1,"b":2}', '{"b":2,"a":1}'),
        ('{"a":1,"a":2}', '{"a":2}'),
        ('{"a":1,"a":2,"request_id":"x"}', '{"a":3,"a":2,"request_id":"x"}'),
        ('{"meta":{"a":1,"a":2,"sent_at":1}}', '{"meta":{"a":2,"sent_at":1}}'),
        ('{"a":"x y"}', '{"a":"xy"}'),
        ('{"a":{"request_id":"x"}}', '{"a":{"request_id":"y"}}'),
        ('{"sent_at":1}', '{"sent_at":2}'),
        ('{"request_id":"x"}', "{}"),
        ('{"request_id":"x"}', '{"request_id":null}'),
        ('{"request_id":"x"}', '{"request_id":""}'),
        ('{"request_id":"7"}', '{"request_id":7}'),
    ],
)
async def test_bodies_that_a_server_could_tell_apart_do_not_share(rest, server, one, other):
    server.answer(body=b"{}")
    statuses = [(await ask(rest, body.encode())).status for body in (one, other, one, other)]
    assert statuses == ["miss", "miss", "hit", "hit"]


@pytest.mark.parametrize("body", [b"text=a b", b'{"n": NaN}', b'{"a": 1} {"a": 2}', b"[" * 99999])
async def test_a_body_that_is_not_json_is_opaque(rest, server, body):
    answers = [await ask(rest, each) for each in (body, body, body + b" ")]
    assert [each.status for each in answers] == ["miss", "hit", "miss"]
    assert [each.body for each in answers] == [body, body, body + b" "]


@pytest.mark.parametrize(
    "values",
    [("alice-1", "bob-2"), (1, 2), ('é/"1', "ü\n<2>"), ({"a": "alice"}, {"b": ["bob"]})],
    ids=str,
)
async def test_a_hit_carries_its_callers_own_value(rest, service, values):
    def respond(fields):
        own = {"request_id": fields["request_id"]}
        return {**own, "score": 0.1, "echo": [own], "other": {"request_id": "fixed"}}

    service.respond, service.headers = respond, {"etag": '"abc"'}
    answers = [await ask(rest, request_id=each) for each in values]
    assert [each.status for each in answers] == ["miss", "hit"]
    assert [each.json for each in answers] == [respond({"request_id": each}) for each in values]
    assert "etag" not in answers[1].headers


QUOTES = {
    "under another name": lambda own: {"trace": own},
    "inside a text": lambda own: {"note": f"handled {own}."},
    "as a key": lambda own: {str(own): "done"},
    "beside its own field": lambda own: {"request_id": own, "url": f"/results/{own}"},
    "in capitals": lambda own: {"trace": str(own).upper()},
    "escaped": lambda own: '"' + "".join(f"\\u{ord(each):04x}" for each in str(own)) + '"',
    "in a page": lambda own: f'<script>x = {{"request_id": {json.dumps(own)}}}</script>',
}


@pytest.mark.parametrize("values", [("alice-é", "bob-é"), (7, 9), ("a", "b")], ids=str)
@pytest.mark.parametrize("where", QUOTES)
async def test_a_response_with_the_value_elsewhere_is_not_stored(rest, service, where, values):
    service.respond = lambda fields: QUOTES[where](fields["request_id"])
    answers = [await ask(rest, request_id=each) for each in values]
    assert [each.status for each in answers] == ["miss", "miss"]
    assert rest.entries_in_memory() == 0


@pytest.mark.parametrize("escape", [quote, quote_plus, html.escape, json.dumps])
async def test_a_value_that_is_escaped_inside_a_string_is_not_stored(rest, service, escape):
    service.respond = lambda fields: {"link": escape(fields["request_id"])}
    for each in ("Zoë <zoe+1@example.com>", "Bob <bob@example.com>"):
        assert (await ask(rest, request_id=each)).json == {"link": escape(each)}


async def test_a_value_in_a_stored_header_is_not_stored(rest, service):
    service.headers = {"content-location": "/results/alice"}
    await ask(rest, request_id="alice")
    assert rest.entries_in_memory() == 0


@pytest.mark.parametrize(("name", "runs"), [("request_id", 1), ("trace", 2)])
async def test_a_call_that_joins_never_sees_the_first_ones_value(rest, service, name, runs):
    service.respond, service.gate = lambda fields: {name: fields["request_id"]}, Gate()
    calls = []
    for each in ("alice", "bob"):
        calls.append(ask(rest, request_id=each))
        await until(lambda: rest.lookups() == len(calls))
    service.gate.open()
    assert [each.json for each in await asyncio.gather(*calls)] == [{name: "alice"}, {name: "bob"}]
    assert len(service.bodies) == runs


async def test_a_path_passes_through_lists(start, service):
    rest = await start(routes=[{**ROUTE, "ignore_fields": ["events.at"]}])
    service.respond = lambda fields: fields["events"][::-1]

    def events(*times):
        return [{"at": each, "kind": "click"} for each in times]

    assert (await ask(rest, events=events(5, 5))).status == "miss"
    assert rest.entries_in_memory() == 0  # it cannot be told which of the two was repeated
    await ask(rest, events=events(1, 2))
    hit = await ask(rest, events=events(3, 4))
    assert (hit.status, hit.json) == ("hit", events(4, 3))


async def test_with_no_ignored_field_a_response_is_replayed_compressed(start, service):
    rest = await start(routes=[ROUTE])
    answers = [await ask(rest, body) for body in (b'{"text":"a"}', b'{\r\n\t"text": "a"\n}\n')]
    assert [each.status for each in answers] == ["miss", "hit"]
    assert answers[1].headers["content-encoding"] == answers[0].headers["content-encoding"]
    assert answers[1].json == {"label": "A"}


async def test_a_large_body_for_an_unknown_model_is_told_the_cause(start):
    rest = await start(routes=[{**ROUTE, "model": "small-*"}])
    answer = await ask(rest, text="x" * 200_000, model="large-1")
    assert answer.code == 404
    assert "no route serves the model 'large-1'" in answer.body.decode()


async def test_an_upload_to_a_json_route_hits_whatever_its_boundary(rest, server):
    server.answer(body=b"{}")
    statuses = []
    for boundary in ("first-boundary", "other-boundary"):
        body = (
            f"--{boundary}\r\ncontent-disposition: form-data; name=a\r\n\r\nx\r\n--{boundary}--\r\n"
        )
        kind = {"content-type": f"multipart/form-data; boundary={boundary}"}
        statuses.append((await rest.post(body.encode(), kind, "/predict")).status)
    assert statuses == ["miss", "hit"]
