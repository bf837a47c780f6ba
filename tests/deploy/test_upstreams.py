"""Each deployment names its servers' HTTP port, and shares answers only with the same servers'."""

from collections import defaultdict

import pytest
import yaml

from deploy.generate.helm import render
from infercache.config.loader import load_settings
from tests.deploy.manifests import TARGETS, built, named, variables_of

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
