"""Each deployment names its servers' HTTP port, and shares answers only with the same servers'."""

import asyncio
from collections import defaultdict

import pytest
import yaml

from deploy.generate.helm import render
from infercache.config.loader import load_settings
from loadtest.testbed.process import GatewayProcess
from tests.deploy.manifests import TARGETS, built, named, variables_of
from tests.rest.http_server import HttpServer

SIDECAR, KSERVE = "sidecar: {enabled: true}", "kserve: {enabled: true}"
OTHER_SERVERS = [
    "{}",
    "config: {upstreams: {default: {addresses: ['other:8001']}}}",
    "config: {upstreams: {default: {urls: ['http://other:8000']}}}",
    "extraEnv: [{name: INFERCACHE_UPSTREAM, value: 'third:8001'}]",
    "extraEnv: [{name: INFERCACHE_UPSTREAM, value: 'fourth:8001'}]",
    SIDECAR,
    "sidecar: {enabled: true, modelsClaim: other}",
    "sidecar: {enabled: true, image: 'with-models:1'}",
    "sidecar: {enabled: true, extraArgs: ['--model-repository=$(MORE)']}",
    KSERVE,
    "kserve: {enabled: true, inferenceService: other}",
    "kserve: {enabled: true, component: predictor}",
]


@pytest.fixture
def upstreams_of(tmp_path):
    """Gives the upstreams that a pod of these objects has, in a namespace."""

    def read(objects, namespace="inference"):
        (deployment,) = (
            o for o in objects if (o["kind"], o["metadata"]["name"]) == ("Deployment", "infercache")
        )
        gateway = named(deployment["spec"]["template"]["spec"]["containers"], "gateway")
        (text,) = filter(None, (o.get("data", {}).get("infercache.yaml") for o in objects))
        (path := tmp_path / "infercache.yaml").write_text(text)
        variables = variables_of(gateway, defaultdict(lambda: "secret"), namespace)
        return load_settings({"config": str(path)}, variables).upstreams

    return read


@pytest.mark.parametrize(
    ("values", "urls"),
    [
        ("{}", ["http://triton:8000"]),
        (SIDECAR, ["http://127.0.0.1:8000"]),
        ("kserve: {enabled: true, httpPort: 8085}", ["http://infercache-predictors:8085"]),
        (f"{KSERVE}\nconfig: {{upstreams: {{default: {{urls: ['http://a']}}}}}}", ["http://a"]),
        ("config: {upstreams: {default: {urls: []}}}", []),
        ("config: {upstreams: {default: {addresses: ['other:8001']}}}", []),
        ("extraEnv: [{name: INFERCACHE_UPSTREAM, value: 'other:8001'}]", []),
        (f"{SIDECAR}\nconfig: {{rest_listen: null}}", []),
    ],
)
def test_rest_goes_to_the_same_server_as_grpc(upstreams_of, values, urls):
    assert list(upstreams_of(render(values))["default"].urls) == urls


WEB = "{urls: ['http://web']}"
TRITON = ["triton:8001"]


@pytest.mark.parametrize(
    ("values", "addresses"),
    [
        ("{}", {"default": TRITON}),
        (f"config: {{upstreams: {{default: {WEB}}}}}", {"default": []}),
        (
            f"config: {{upstreams: {{web: {WEB}}}, models: [{{match: a, upstream: web}}]}}",
            {"web": []},
        ),
        ("extraEnv: [{name: INFERCACHE_HTTP_UPSTREAM, value: 'http://web'}]", {"default": []}),
        ("config: {upstreams: {b: {addresses: ['b:1']}}}", {"b": ["b:1"]}),
        # What users of chart 0.1.0 wrote to be rid of Triton, and what they left out to keep it.
        (
            "config: {upstreams: {default: {addresses: null, urls: ['http://web']}}}",
            {"default": []},
        ),
        (f"config: {{upstreams: {{default: null, web: {WEB}}}}}", {"web": []}),
        ("config: {upstreams: {default: {urls: ['http://triton:8000']}}}", {"default": TRITON}),
        ("config: {upstreams: {default: {refresh_every: 5s}}}", {"default": TRITON}),
        (
            "config: {upstreams: {b: {addresses: ['b:1']}}, models: [{match: a}]}",
            {"default": TRITON, "b": ["b:1"]},
        ),
    ],
)
def test_triton_is_an_upstream_only_if_the_values_rely_on_it(upstreams_of, values, addresses):
    upstreams = upstreams_of(render(values))
    assert {name: list(each.addresses) for name, each in upstreams.items()} == addresses
    assert all(each.identity.startswith("inference/") for each in upstreams.values())


async def test_a_release_for_an_http_server_reaches_every_upstream():
    """InfercacheUpstreamUnreachable fires for each upstream that has no reachable replica."""
    async with HttpServer() as server:
        server.answer(text="{}")
        config = {"upstreams": {"web": {"urls": [server.url]}}, "workers": 1, "drain": None}
        config["routes"] = [{"path": "/embed", "upstream": "web"}]
        objects = render(yaml.safe_dump({"config": config}))
        (text,) = filter(None, (o.get("data", {}).get("infercache.yaml") for o in objects))
        gateway = GatewayProcess(config=yaml.safe_load(text), rest=True)
        try:
            await asyncio.to_thread(gateway.start)
            metrics = await asyncio.to_thread(gateway.metrics)
        finally:
            await asyncio.to_thread(gateway.close)
    replicas = [s for s in metrics.samples if s.name == "infercache_upstream_replicas"]
    reachable = {
        s.labels["upstream"]: s.value for s in replicas if s.labels["state"] == "reachable"
    }
    assert reachable == {"web": 1}


@pytest.mark.parametrize("target", TARGETS)
def test_an_identity_is_its_namespaces(upstreams_of, target):
    first, second = (upstreams_of(built(target), each)["default"].identity for each in "ab")
    assert first.startswith("a/") and second == "b" + first[1:]


def test_releases_in_one_namespace_before_other_servers_have_other_identities(upstreams_of):
    identities = {upstreams_of(render(values))["default"].identity for values in OTHER_SERVERS}
    assert len(identities - {None}) == len(OTHER_SERVERS)


@pytest.mark.parametrize("values", ["{}", SIDECAR, KSERVE])
def test_an_identity_outlasts_other_changes(upstreams_of, values):
    more = {"config": {"ttl": "2h"}, "replicas": 5, "extraEnv": [{"name": "A", "value": "b"}]}
    changed = yaml.safe_dump(yaml.safe_load(values) | more)
    assert upstreams_of(render(values)) == upstreams_of(render(changed))


def test_every_upstream_has_an_identity_and_the_users_own_wins(upstreams_of):
    upstreams = {
        "default": None,
        "my-web": {"urls": ["http://web"]},
        "named": {"addresses": ["a:1"], "identity": "prod-eu"},
        "by.variable": {"addresses": ["b:1"]},
    }
    own = {"name": "INFERCACHE_UPSTREAMS_BY_VARIABLE_IDENTITY", "value": "prod-us"}
    objects = render(yaml.safe_dump({"config": {"upstreams": upstreams}, "extraEnv": [own]}))
    assert {name: each.identity for name, each in upstreams_of(objects).items()} == {
        "my-web": "inference/http://web",
        "named": "prod-eu",
        "by.variable": "prod-us",
    }
