"""A client traced by Sentry's SDK, behind HAProxy, hits on the default settings."""

import socket

import pytest
import sentry_sdk
from sentry_sdk.transport import Transport

from infercache.config.units import split_address
from loadtest.testbed.install import install
from loadtest.testbed.process import ServerProcess, free_address
from tests.support.harness import AsyncClient, Harness, RestClient
from tests.support.scripted import ScriptedUpstream

CONFIG = """
global
    nbthread 1
    maxconn 64
listen edge
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
    option forwardfor
    http-request set-header x-request-id %[uuid()]
    http-request set-header x-request-start t=%[date(0,us)]
    http-request set-header cf-ray %[uuid()]
    http-request set-header x-client-trace-id %[uuid()]
    http-request set-header x-original-forwarded-for 192.0.2.%[rand(255)]
    bind {address} {protocol}
    server gateway {gateway} {protocol}
"""


class Proxy(ServerProcess):
    def __init__(self, gateway, protocol):
        super().__init__()
        self.address, self._config = free_address(), self.directory / "haproxy.cfg"
        places = {"address": self.address, "gateway": gateway, "protocol": protocol}
        self._config.write_text(CONFIG.format(**places))

    def command(self):
        return [install("haproxy"), "-db", "-f", self._config]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(split_address(self.address)) == 0


class Nowhere(Transport):
    def capture_envelope(self, envelope):
        pass


@pytest.fixture
def trace():
    """Starts a trace, and gives the headers with which the SDK would carry it on."""
    client = sentry_sdk.Client(
        dsn="http://public@127.0.0.1/1",
        transport=Nowhere,
        traces_sample_rate=1.0,
        release="1.0",
        default_integrations=False,
    )

    def headers():
        with sentry_sdk.isolation_scope(), sentry_sdk.new_scope() as scope:
            scope.set_client(client)
            scope.set_new_propagation_context()
            return dict(scope.iter_trace_propagation_headers())

    yield headers
    client.close()


@pytest.mark.parametrize("port", ["nghttp2", "grpcio", "rest"])
async def test_repeats_hit_and_tenants_in_baggage_share_nothing(trace, port):
    is_rest = port == "rest"
    settings = {"rest_listen": free_address()} if is_rest else {"listener": port}
    calls = [trace() for _ in range(7)]
    assert len({call["baggage"] for call in calls}) == len(calls)
    for call, tenant in zip(calls[3:], "abab", strict=True):
        call["baggage"] += f",tenant={tenant}"

    async with ScriptedUpstream() as upstream, Harness(upstream, **settings) as harness:
        gateway = harness.gateway
        behind = (gateway.rest_address, "") if is_rest else (gateway.address, "proto h2")
        with Proxy(*behind) as proxy:
            edge = proxy.address
            async with RestClient(edge, edge) if is_rest else AsyncClient(edge) as client:
                statuses = [(await client.infer(metadata=call.items())).status for call in calls]
        seen = [each for call in upstream.calls if "cf-ray" in (each := dict(call.metadata))]

    assert statuses == ["miss", "hit", "hit", "miss", "miss", "hit", "hit"]
    assert [each["baggage"] for each in seen] == [calls[n]["baggage"] for n in (0, 3, 4)]
    assert len({each["cf-ray"] for each in seen}) == len(seen)
