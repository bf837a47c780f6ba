"""A REST inference is the gRPC call that it stands for."""

import asyncio

from tests.rest.clients import INFER, binary_for, body_for
from tests.support.harness import request_for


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
