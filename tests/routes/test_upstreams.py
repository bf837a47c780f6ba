"""An upstream's `urls`: pooling, replicas from DNS, failures, TLS and readiness."""

import asyncio
import ssl

from aiohttp import web

from loadtest.testbed.process import free_address
from tests.rest.http_server import HttpServer
from tests.security.certificates import Authority
from tests.support.harness import request_for
from tests.support.scripted import ScriptedUpstream


async def misses(rest, count, tag=b""):
    return [(await rest.post(b"%b%d" % (tag, n), path="/inference")).code for n in range(count)]


async def test_connections_are_pooled_and_a_stale_one_costs_no_call(rest, server):
    ports = []

    async def close_on_the_third(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        if len(ports) == 3:
            request.transport.close()
            await asyncio.Event().wait()
        return web.Response()

    server.handler = close_on_the_third
    assert await misses(rest, 3) == [200] * 3
    assert [ports.count(port) for port in ports] == [3, 3, 3, 1]


async def test_replicas_follow_dns_and_a_dead_one_is_skipped(start, server):
    hosts = {"pods": ["127.0.0.1"]}
    rest = await start({"urls": [f"http://pods:{server.port}"]}, hosts=hosts)
    async with HttpServer(host="127.0.0.2", port=server.port) as second:
        hosts["pods"].append(second.host)
        await rest.poll()
        await misses(rest, 4)
        assert [seen.headers["host"] for seen in second.seen] == [f"pods:{server.port}"] * 2
    assert await misses(rest, 4, b"later") == [200] * 4
    assert [replica.reachable for replica in rest.replicas()] == [True, False]
    async with second:
        await rest.poll()
        await misses(rest, 4, b"back")
        assert len(second.seen) == 4


async def test_it_is_ready_once_a_url_answers(start):
    late = HttpServer()
    rest = await start({"urls": [late.url]})
    answer = await rest.post(b"a", path="/inference")
    assert (rest.ready, answer.code) == (False, 503)
    assert f"cannot reach {late.url}" in answer.error
    async with late:
        await rest.poll()
        assert (rest.ready, await misses(rest, 1)) == (True, [200])


async def test_a_name_that_does_not_resolve_is_named(start):
    rest = await start({"urls": ["http://nowhere"]})
    for path in ("/inference", "/docs", "/v2/repository/models/m/load"):
        answer = await rest.post(b"a", path=path)
        assert (answer.code, "does not resolve" in answer.error) == (503, True)


async def test_the_gateways_own_headers_are_only_on_its_own_calls(start, server):
    rest = await start({"metadata": {"x-key": "ours"}})
    await misses(rest, 1)
    await rest.poll()
    assert {probe["x-key"] for probe in server.probes} == {"ours"}
    assert "x-key" not in server.seen[0].headers


async def test_tls_checks_the_urls_name_and_not_the_address(start, tmp_path):
    authority = Authority(tmp_path, "models.example")
    (identity := tmp_path / "both.pem").write_bytes(authority.key + authority.cert)
    (ca_file := tmp_path / "trusted.pem").write_bytes(authority.ca)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity)
    async with HttpServer(context) as secure:
        for name, code in (("models.example", 200), ("other.example", 503)):
            upstream = {"urls": [f"https://{name}:{secure.port}"], "tls": {"ca_file": ca_file}}
            rest = await start(upstream, hosts={name: ["127.0.0.1"]})
            assert await misses(rest, 1) == [code]


async def test_routes_and_grpc_models_share_a_gateway_even_a_name(start, server):
    async with ScriptedUpstream(["m", "other"]) as triton:
        upstreams = {
            "web": {"urls": [server.url]},
            "down": {"urls": [f"http://{free_address()}"]},
            "triton": {"addresses": [triton.address]},
        }
        routes = [{"path": "/inference", "name": "m", "upstream": "web"}]
        rest = await start(upstreams=upstreams, routes=routes, models=[{"match": "*"}])
        for status in ("miss", "hit"):
            assert (await rest.post(b"a", path="/inference")).status == status
            assert (await rest.infer(request_for(model="other"))).status == status
            namesake = await rest.infer(request_for(model="m"))
            assert (namesake.status, namesake.output) == ("bypass", b"w1:x")
            assert (await rest.post()).output == b"w1:x"
        assert (rest.ready, len(server.seen)) == (True, 1)
