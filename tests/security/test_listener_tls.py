"""TLS between callers and the gateway, on each listener."""

import asyncio

import pytest
from grpc import StatusCode
from structlog.testing import capture_logs

from infercache.services.admin_calls import ADMIN_SERVICE
from tests.security.certificates import Authority, TlsClient
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.scripted import until

STATS = f"/{ADMIN_SERVICE}/Stats"


@pytest.fixture
async def gateway(upstream, listener, ours):
    async with Harness(upstream, listener=listener, tls=ours.listener_tls) as harness:
        yield harness.gateway


async def served(address, credentials):
    """Whether a new connection is."""
    async with TlsClient(address, credentials) if credentials else AsyncClient(address) as client:
        code = (await client.infer()).code
    assert code in (StatusCode.OK, StatusCode.UNAVAILABLE)
    return code == StatusCode.OK


async def test_without_a_client_ca_no_certificate_is_asked_for(upstream, listener, ours):
    async with Harness(upstream, listener=listener, tls=ours.identity) as harness:
        assert await served(harness.gateway.address, ours.credentials())
        assert not await served(harness.gateway.address, None)


async def test_twelve_megabytes(gateway, ours):
    data = bytes(range(256)) * (12 << 12)
    async with TlsClient(gateway.address, ours.credentials(ours)) as client:
        for status in ("miss", "hit"):
            result = await client.infer(request_for(data))
            assert (result.status, result.output == b"w1:" + data) == (status, True)


async def test_only_a_certificate_from_the_client_ca_is_served(gateway, ours, theirs):
    assert await served(gateway.address, ours.credentials(ours))
    for refused in (None, ours.credentials(), ours.credentials(theirs), theirs.credentials(ours)):
        assert not await served(gateway.address, refused)


@pytest.mark.parametrize("listener", ["nghttp2"])
async def test_a_failed_handshake_is_logged_with_its_mend(gateway, ours):
    for credentials, words in [(None, "not using TLS"), (ours.credentials(), "client_ca_file")]:
        with capture_logs() as lines:
            await served(gateway.address, credentials)
        assert any(words in line.get("hint", "") for line in lines), lines


async def test_a_tls_client_of_a_plain_gateway_is_refused(upstream, listener, ours):
    async with Harness(upstream, listener=listener) as harness:
        assert not await served(harness.gateway.address, ours.credentials())
        assert await served(harness.gateway.address, None)


async def test_the_admin_port_shares_the_tls(gateway, ours):
    for client, code in [
        (TlsClient(gateway.admin_address, ours.credentials(ours)), StatusCode.OK),
        (TlsClient(gateway.admin_address, ours.credentials()), StatusCode.UNAVAILABLE),
        (AsyncClient(gateway.admin_address), StatusCode.UNAVAILABLE),
    ]:
        async with client:
            assert (await client.call(STATS)).code == code


async def test_a_drain_delivers_a_large_reply_in_flight(gateway, upstream, ours):
    gate, data = upstream.hold(), bytes(4 << 20)
    async with TlsClient(gateway.address, ours.credentials(ours)) as client:
        call = client.infer(request_for(data))
        await gate.reached()
        draining = asyncio.create_task(gateway.drain())
        await until(lambda: client.channel.get_state().name != "READY")  # GOAWAY
        assert not await served(gateway.address, ours.credentials(ours))
        gate.open()
        assert (await call).output == b"w1:" + data
        await asyncio.wait_for(draining, 15)  # well before it would give up on the connection


async def test_renewed_files_serve_new_connections(upstream, listener, tmp_path):
    old = Authority(tmp_path)
    async with Harness(upstream, listener=listener, tls=old.listener_tls) as harness:
        address = harness.gateway.address
        async with TlsClient(address, old.credentials(old)) as established:
            assert (await established.infer()).status == "miss"
            old.key_file.write_text("half written")
            assert await served(address, old.credentials(old))
            new = Authority(tmp_path)
            assert await served(address, new.credentials(new))
            assert not await served(address, new.credentials(old))
            assert (await established.infer()).status == "hit"
