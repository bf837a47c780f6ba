"""How a request is addressed upstream, and a redirect back: `Host`, a url's path and `Location`."""

import json

import pytest
from aiohttp import web

from infercache import ConfigError
from infercache.config.loader import load_settings
from infercache.upstream.base_url import BaseUrl
from infercache.upstream.http_request import HttpRequest


def post(path, *hosts, version="1.1"):
    lines = [f"POST {path} HTTP/{version}", *[f"Host: {host}" for host in hosts]]
    return "\r\n".join([*lines, "Content-Length: 1", "", "a"]).encode()


@pytest.mark.parametrize("path", ["/inference", "/relayed?a=1"])
async def test_an_ingress_gets_the_host_and_the_path_that_are_set(start, server, path):
    server.health_path = "/team/a/v2/health/live"
    rest = await start({"urls": [f"{server.url}/team/a/"], "host": "model.example"})
    assert (await rest.ask(post(path, "gateway:8100"))).code == 200
    (seen,) = server.seen
    assert (seen.path, seen.headers["host"]) == (f"/team/a{path}", "model.example")
    assert {probe["host"] for probe in server.probes} == {"model.example"}


@pytest.mark.parametrize(
    "path", ["/../b/x", "/x/%2e%2E/../b", "/..%2fb", "/v1/models/../..:predict/.."]
)
async def test_no_path_leads_out_of_the_urls_own(start, server, path):
    rest = await start({"urls": [f"{server.url}/team/a"]})
    server.seen.clear()
    answer = await rest.ask(post(path, "localhost"))
    assert (answer.code, "`..`" in answer.error, server.seen) == (400, True, [])


def test_only_a_loopback_url_is_sent_the_callers_host():
    request = HttpRequest("GET", "/", [], host=b"gateway")
    heads = [BaseUrl(url, None).head_of(request) for url in ("http://a:1", "http://localhost:1")]
    assert [head.split(b"\r\n")[1] for head in heads] == [b"Host: a:1", b"Host: gateway"]


async def test_a_host_that_a_loopback_server_refuses_gets_no_stored_answer(rest, server):
    async def guarded(request):
        return web.Response(status=403 if "evil" in request.host else 200, body=b"answer")

    server.handler = guarded
    hosts = ["localhost:1", "127.0.0.1", "evil.example", "evil.example", "service", "service"]
    answers = [await rest.ask(post("/inference", host)) for host in hosts]
    assert [each.code for each in answers] == [200, 200, 403, 403, 200, 200]
    assert [each.status for each in answers] == ["miss", "hit", "miss", "miss", "miss", "hit"]
    assert (await rest.ask(post("/relayed", "evil.example"))).code == 403


@pytest.mark.parametrize("hosts", [(), ("a", "b"), ("a", "a"), ("a/b",), ("a b",), ("u@a",)])
async def test_a_request_must_have_one_host(rest, server, hosts):
    answer = await rest.ask(post("/inference", *hosts))
    assert (answer.code, "one Host" in answer.error, server.seen) == (400, True, [])


async def test_http_1_0_needs_no_host(rest, server):
    assert (await rest.ask(post("/relayed", version="1.0"))).code == 200
    assert server.seen[0].headers["host"] == f"127.0.0.1:{server.port}"


@pytest.mark.parametrize("path", ["/inference", "/relayed"])
async def test_a_redirect_names_the_gateway(start, server, path):
    async def add_a_slash(request):
        if request.path.endswith("/"):
            return web.Response(body=b"found")
        return web.Response(status=307, headers={"Location": f"{request.url}/"})

    server.handler = add_a_slash
    rest = await start({"urls": [f"{server.url}/team"], "host": "model.example"})
    url = f"http://{rest.gateway.rest_address}{path}"
    async with rest.session.post(url, data=b"a") as response:
        assert (str(response.url), await response.read()) == (f"{url}/", b"found")


@pytest.mark.parametrize(
    ("url", "given", "expected"),
    [
        ("http://up:1", "http://up:1/a/?b", "//gateway/a/?b"),
        ("http://up", "HTTPS://UP:443", "//gateway/"),
        ("http://up", "http://up//evil.example/", "//gateway//evil.example/"),
        ("http://up/team", "/team/a", "//gateway/a"),
        ("http://up/team", "http://up/team?a", "//gateway/?a"),
        ("http://up/team", "/teams/a", "/teams/a"),
        ("http://up", "/a", "/a"),
        ("http://up", "../a", "../a"),
        ("http://up", "http://up.example/a", "http://up.example/a"),
        (
            "http://up",
            "https://login.example/?to=http://up/",
            "https://login.example/?to=http://up/",
        ),
    ],
)
def test_only_a_location_under_the_url_is_rewritten(url, given, expected):
    request, headers = HttpRequest("GET", "/", [], host=b"gateway"), [(b"Location", given.encode())]
    rewritten = BaseUrl(url, None).redirected_to_the_gateway(headers, request)
    assert rewritten == [(b"Location", expected.encode())]


@pytest.mark.parametrize(
    ("upstream", "cause"),
    [
        ({"urls": ["http://a"], "host": "http://model.example"}, "host: must be a name"),
        ({"urls": ["http://a"], "host": "a\r\nb: c"}, "host: must be a name"),
        ({"urls": ["http://a"], "health_path": "health"}, "starts with a slash"),
        ({"urls": ["http://a/b c"]}, "must be http://HOST"),
        ({"urls": ["http://a/b", "http://a/c"]}, "one host and port"),
        ({"addresses": ["a:1"], "host": "b"}, "give it urls"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(tmp_path, upstream, cause):
    (path := tmp_path / "c.yaml").write_text(json.dumps({"upstreams": {"default": upstream}}))
    with pytest.raises(ConfigError, match=cause):
        load_settings({"config": path}, {})
