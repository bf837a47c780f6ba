"""Routes in flags, variables and the file."""

import pytest

from infercache.app import Gateway
from infercache.config.loader import load_settings
from infercache.config.rules import hidden_rules
from infercache.errors import ConfigError

URL = {"http_upstream": ["http://127.0.0.1:1"]}


def load(tmp_path, text="", environ=(), **flags):
    (file := tmp_path / "infercache.yaml").write_text(text or "ttl: 1h")
    return load_settings({"config": str(file), **flags}, dict(environ))


def test_flags_and_variables_add_to_the_files_routes(tmp_path):
    environ = {"INFERCACHE_EMBEDDINGS_ROUTE": "/v1/embeddings"}
    text = "routes: [{path: /a, name: clip}]"
    settings = load(tmp_path, text, environ, route=["/v1/*"], **URL)
    assert [(each.path, each.name, each.api) for each in settings.routes] == [
        ("/a", "clip", "opaque"),
        ("/v1/embeddings", "/v1/embeddings", "openai-embeddings"),
        ("/v1/*", "/v1/*", "opaque"),
    ]


@pytest.mark.parametrize(
    ("text", "flags", "problem"),
    [
        ("", {"route": ["inference"], **URL}, r"--route: routes\[0\].path: must be a path"),
        ("", {"route": ["http://a/b"], **URL}, "with no host"),
        ("", {"route": ["/a?b=c"], **URL}, "no query"),
        ("", {"route": ["/models/{name}"], **URL}, r"\* stands for any text"),
        ("", {"route": ["/a\u200b"], **URL}, "percent-encoded"),
        ("", {"route": ["/a"], "embeddings_route": ["/a"], **URL}, "given twice"),
        ("", {"route": ["/a"], "upstream": ["a:1"]}, "--http-upstream"),
        ("", {"route": ["/a"]}, "no upstream is set"),
        ("upstreams: {default: {refresh_every: 1s}}", {}, "addresses for gRPC, urls for HTTP"),
        ("{routes: [{path: /a, name: m}], models: [{match: /a}]}", URL, "write 'm'"),
        ("routes: [{name: a}]", URL, r"routes\[0\].path: is required"),
        ("routes: [/a]", URL, "must hold keys, such as path"),
        ("routes: [{path: /a, api: openai}]", URL, "'openai-embeddings'"),
        ("routes: [{path: /a, upstream: defualt}]", URL, "did you mean default"),
        (
            "routes: [{path: /a, name: m}, {path: /b, name: m, api: openai-embeddings}]",
            URL,
            "rename",
        ),
        ("models: [{match: /a, rows: true}]", {"route": ["/a"], **URL}, "rows: it does not apply"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, flags, problem):
    with pytest.raises(ConfigError, match=problem):
        load(tmp_path, text, **flags)


def test_a_route_that_is_never_reached_draws_a_warning(tmp_path):
    settings = load(tmp_path, route=["/a", "/v1/*", "/v1/a", "/v2/a"], **URL)
    assert hidden_rules(settings) == ["the route /v1/a never applies, as /v1/* comes first"]


async def test_routes_need_the_rest_port(tmp_path):
    with pytest.raises(ConfigError, match="--rest-listen"):
        await Gateway(load(tmp_path, route=["/a"], **URL)).start()


async def test_a_wide_rule_gives_a_route_only_what_applies_to_it(start):
    rule = {"match": "*", "ttl": "5s", "status_in_parameters": True, "rows": True, "steps": True}
    rest = await start(models=[rule])
    for status, wait in (("miss", 4), ("hit", 2), ("miss", 0)):
        answer = await rest.post(b"a", path="/inference")
        assert (answer.status, answer.body) == (status, b"a")
        rest.clock.advance(wait)
