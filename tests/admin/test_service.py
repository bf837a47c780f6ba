"""The admin service: its guard, its reflection, and that Explain foretells what a call gets."""

import asyncio
import base64
import json

import grpc
import pytest

from infercache.errors import ConfigError
from infercache.services.admin_calls import ADMIN_SERVICE, admin_token
from infercache_protos import admin
from loadtest.testbed.install import install, run
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
async def upstream():
    async with ScriptedUpstream(["m", "off", "shadow"]) as server:
        yield server


async def ask(address, method, message=b"", **options):
    async with AsyncClient(address) as client:
        return await client.call(f"/{ADMIN_SERVICE}/{method}", message, **options)


async def test_grpcurl_needs_no_proto_files(upstream):
    async with Harness(upstream, admin_token="right") as harness:
        command = install("grpcurl"), "-plaintext", "-H", "authorization: Bearer right"
        address = harness.gateway.admin_address
        assert ADMIN_SERVICE in await asyncio.to_thread(run, *command, address, "list")
        body = json.dumps({"call": {"request": {"model_name": "m"}}})
        method = f"{ADMIN_SERVICE}/Explain"
        printed = await asyncio.to_thread(run, *command, "-d", body, address, method)
    assert json.loads(printed)["status"] == "miss"


async def test_every_method_needs_the_token(upstream):
    purge = admin.PurgeRequest(all=True)
    async with Harness(upstream, admin_token="right\n") as harness:
        address = harness.gateway.admin_address
        await harness.infer()
        for method in ("Stats", "Purge", "Explain"):
            for given in (None, "Bearer wrong", "Bearer", "right", "Basic right"):
                metadata = [("authorization", given)] if given else []
                result = await ask(address, method, purge, metadata=metadata)
                assert result.code == grpc.StatusCode.UNAUTHENTICATED
        await ask(harness.gateway.address, "Purge", purge)  # the clients' port has no admin calls
        assert (await harness.infer()).status == "hit"
        await ask(address, "Purge", purge, metadata=[("authorization", "Bearer right")])
        assert (await harness.infer()).status == "miss"


async def test_it_refuses_to_start_off_loopback_without_a_token(upstream):
    with pytest.raises(ConfigError, match="needs a token"):
        await Harness(upstream, admin_listen="0.0.0.0:0").gateway.start()
    for token, words in [(" ", "needs a token"), ("caf\u00e9", "ASCII")]:
        with pytest.raises(ConfigError, match=words):
            admin_token(Harness(upstream, admin_token=token).settings, "[::]:8103")
    assert admin_token(Harness(upstream, admin_token="t").settings, "[::]:8103")() == "t"


async def test_the_token_file_can_be_rotated(upstream, tmp_path):
    file = tmp_path / "token"
    file.write_text("old")

    async def admitted():
        return [
            token
            for token in ("old", "new", "")
            for metadata in [[("authorization", f"Bearer {token}".strip())]]
            if (await ask(harness.gateway.admin_address, "Stats", metadata=metadata)).body
        ]

    async with Harness(upstream, admin_token_file=file) as harness:
        assert await admitted() == ["old"]
        for content in (b"new\n", b"", b"\xef\xbb\xbf"):
            file.write_bytes(content)
            assert await admitted() == ["new"]
        file.unlink()
        assert await admitted() == ["new"]


STORED = (("x-tenant", "blue"), ("x-mark-bin", b"\xff"))


def control(value):
    return (*STORED, ("cache-control", value))


@pytest.mark.parametrize(
    ("fields", "metadata", "age", "status"),
    [
        ({"id": "other"}, (*STORED, ("x-request-id", "7")), 0, "hit"),
        ({"model_version": "01"}, STORED, 0, "hit"),
        ({"data": b"other"}, STORED, 0, "miss"),
        ({}, (), 0, "miss"),
        ({}, STORED, 120, "stale"),
        ({}, STORED, 170, "miss"),
        ({}, STORED, 999, "miss"),
        ({}, control("no-cache"), 0, "miss"),
        ({}, control("max-age=5"), 9, "miss"),
        ({}, control("only-if-cached"), 0, "hit"),
        ({}, control("only-if-cached"), 999, "miss"),
        ({}, control("no-store"), 0, "bypass"),
        ({"model": "off"}, (), 0, "bypass"),
        ({"model": "shadow"}, (), 0, "bypass"),
        ({"model": "absent"}, (), 0, "bypass"),
        ({"model_version": "9"}, (), 0, "bypass"),
        ({"parameters": {"sequence_id": {"int64_param": 4}}}, (), 0, "bypass"),
    ],
)
async def test_explain_agrees_with_the_call(upstream, fields, metadata, age, status):
    stale = {"stale_while_refresh": "50s", "stale_if_error": "90s", "verify_every": "never"}
    rules = [{"match": "m", "ttl": "100s", **stale}, {"match": "shadow", "cache": "shadow"}]
    request = request_for(**fields)
    headers = [
        {"name": name, "value": base64.b64encode(value) if name.endswith("-bin") else value}
        for name, value in metadata
    ]
    asked = admin.ExplainRequest(call={"request": request, "metadata": headers})
    async with Harness(upstream, models=rules) as harness:
        await harness.infer(metadata=STORED)
        harness.clock.advance(age)
        answer = await ask(harness.gateway.admin_address, "Explain", asked)
        assert (len(upstream.inferences), harness.lookups()) == (1, 1)
        result = await harness.infer(request, metadata=metadata)
    said = admin.ExplainResponse.FromString(answer.body)
    assert (said.status, said.reason or None) == (result.status, result.reason)
    assert said.status == status
    assert said.explanation
