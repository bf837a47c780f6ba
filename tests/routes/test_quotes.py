"""A response that quotes one caller's unkeyed headers reaches no other, however it hides them."""

import gzip

import grpc
import pytest
from aiohttp import web

from infercache.apis.on_behalf import post_on_behalf
from tests.support.harness import Harness
from tests.support.scripted import Gate, ScriptedUpstream, Step, until

GZIP = {"content-encoding": "gzip"}
QUOTING = {
    "compressed error": ("x-request-id", lambda text: (400, gzip.compress(text.encode()), GZIP)),
    "error's header": ("x-request-id", lambda text: (400, b"no", {"content-location": text})),
    "error with a trace id": ("traceparent", lambda text: (400, text[3:35].encode(), {})),
    "compressed answer": ("user-agent", lambda text: (200, gzip.compress(text.encode()), GZIP)),
}


@pytest.mark.parametrize("case", QUOTING)
async def test_a_caller_who_joined_gets_its_own_response(rest, server, case):
    (name, quote), gate = QUOTING[case], Gate()

    async def handler(request):
        await gate.pass_through()
        status, body, headers = quote(request.headers[name])
        return web.Response(status=status, body=body, headers=headers)

    server.handler, calls = handler, []
    for letter in "ab":
        calls.append(rest.post(b"x", {name: f"00-{letter * 32}-{letter * 16}-01"}, "/inference"))
        await until(lambda: rest.lookups() == len(calls))
    gate.open()
    seen = [f"{(await call).body}{(await call).headers}" for call in calls]
    assert [("a" * 32 in each, "b" * 32 in each) for each in seen] == [(True, False), (False, True)]
    assert rest.entries_in_memory() == 0


async def test_the_details_of_a_grpc_error_are_not_shared_between_request_ids():
    async with ScriptedUpstream() as upstream, Harness(upstream) as harness:
        details = (("grpc-status-details-bin", b"\x08\x03\x12\x03bad"),)
        refusal = grpc.StatusCode.INVALID_ARGUMENT
        upstream.script(Step(gate := Gate(), code=refusal, details="bad", trailers=details))
        first = harness.infer(metadata=[("x-request-id", "alice")])
        await gate.reached()
        second = harness.infer(metadata=[("x-request-id", "bob")])
        await until(lambda: harness.lookups() == 2)
        gate.open()
        assert ((await first).code, (await second).code) == (refusal, grpc.StatusCode.OK)


def test_an_inference_whose_encoding_is_identity_is_read_as_it_is():
    body = b'{"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": [1]}]}'
    headers = ((b"content-encoding", b"identity"),)
    api, post = post_on_behalf([], "/v2/models/m/infer", headers, body)
    assert api.unpack(api.pack(post)).plain == body
