"""Values reach the objects and the gateway as they were written, and bad ones are named."""

import json
import re

import pytest
import yaml

from deploy.generate.helm import CHART, helm, render
from infercache.config.loader import load_settings
from loadtest.testbed.install import InstallError
from tests.deploy.manifests import RELEASES, built, find, kubernetes_container, named, pod_of
from tests.docs.manual import blocks

GIVEN = yaml.safe_load(RELEASES["everything"].read_text())
REFUSED = {
    "reddis: {enabled: true}": "reddis",
    "redis: {enabled: 'yes'}": "redis.enabled",
    "redis: {maxMemory: 1GiB}": "redis.maxMemory",
    "image: {tag: 1.10}": "image.tag",
    "image: {repository: 'infercache:1'}": "image.repository",
    "memcached: {nodes: 2}": "memcached.nodes",
    "resources: {limits: {memory: 2GB}}": "resources.limits.memory",
    "extraEnv: [{name: A, value: 1}]": "extraEnv.0.value",
    "config: {workers: 0}": "config.workers",
    "config: {listen: '127.0.0.1:8101'}": "config.listen",
    "config: {http_listen: null}": "http_listen",
    "config: {modles: []}": "modles",
    "config: {caches: {local: {sise: 1GiB}}}": "sise",
    "config: {log_level: loud}": "config.log_level",
    "config: {admin_token: abc}": "admin_token",
    "config: {models: [{match: a, revision: 1.10}]}": "config.models.0.revision",
    "config: {rest_listen: null, routes: [{path: /embed}]}": "rest_listen",
    "{redis: {enabled: true}, config: {tiers: [local]}}": "config.tiers",
    "{sidecar: {enabled: true}, kserve: {enabled: true}}": "kserve.enabled",
    "image: {digest: abc}": "image.digest",
    "image: {pullPolicy: always}": "image.pullPolicy",
    "fullnameOverride: My_Cache": "fullnameOverride",
    "service: {type: ExternalName}": "service.type",
    "serviceAccount: {create: false}": "could read the admin token",
    "{ingress: {enabled: true}, config: {rest_listen: null}}": "ingress.port",
    "ingress: {enabled: true, hosts: []}": "needs ingress.hosts",
    "kserve: {component: explainer}": "kserve.component",
    "autoscaling: {minReplicas: 11}": "minReplicas is above",
    "{redis: {enabled: true}, config: {caches: {redis: {host: a}}}}": "names another",
}


def settings_of(release, folder):
    container = kubernetes_container(release)
    (text,) = container["files"].values()
    (path := folder / "infercache.yaml").write_text(text)
    return load_settings({"config": str(path)}, container["env"])


def test_helm_finds_no_fault():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, "-f", RELEASES["everything"])


@pytest.mark.parametrize("values", REFUSED)
def test_a_bad_value_is_refused_by_name(values):
    with pytest.raises(InstallError) as refusal:
        render(values)
    # As a pattern, a dot also matches the slash that later versions of Helm write.
    assert re.search(REFUSED[values], str(refusal.value).partition("Error:")[2])


def test_text_stays_text_in_the_objects():
    template = find("everything", "Deployment")["spec"]["template"]
    assert GIVEN["podLabels"].items() < template["metadata"]["labels"].items()
    assert GIVEN["podAnnotations"].items() < template["metadata"]["annotations"].items()
    for key in ("imagePullSecrets", "nodeSelector", "tolerations", "affinity"):
        assert template["spec"][key] == GIVEN[key]
    gateway = named(template["spec"]["containers"], "gateway")
    assert gateway["image"] == "my-team:5000/infercache:1.10"
    assert named(gateway["env"], "MY_NOTE")["value"] == "no"
    (follower,) = pod_of("everything", "infercache-kserve")["containers"]
    assert follower["args"] == ["infercache-predictors", "1e3"]
    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert find("everything", kind)["metadata"]["labels"]["release"] == "true"


def test_the_gateway_reads_the_settings_as_given(tmp_path):
    settings = settings_of("everything", tmp_path)
    given = {(rule["match"], rule["revision"]) for rule in GIVEN["config"]["models"]}
    assert {(rule.match, rule.revision) for rule in settings.models} == given
    assert settings.models[0].tolerance.atol == 1e-7
    assert settings.limits.connections == 20_000_000
    assert settings.upstreams["default"].addresses == ("infercache-predictors:8081",)
    assert settings.tiers == ("local", "disk", "memcached", "redis")


def test_only_a_gateway_with_a_disk_tier_is_given_its_volumes():
    def group_of(release):
        pod = find(release, "Deployment")["spec"]["template"]["spec"]
        return pod["securityContext"].get("fsGroup")

    assert (group_of("everything"), group_of("lean")) == (65532, None)


def test_the_gateway_knows_each_memcached_pod_by_name(tmp_path):
    pods = [host for host in kubernetes_container("everything")["hosts"] if "." in host]
    assert len(pods) == 3
    nodes = settings_of("everything", tmp_path).caches.memcached.nodes
    assert nodes == tuple(f"{pod}:11211" for pod in pods)


def test_the_policy_and_the_services_follow_the_addresses():
    values = yaml.safe_load(RELEASES["lean"].read_text()) | {"networkPolicy": {"enabled": True}}
    specs = [(o["kind"], o.get("spec")) for o in render(yaml.safe_dump(values))]
    (policy,) = (spec for kind, spec in specs if kind == "NetworkPolicy")
    services = [spec for kind, spec in specs if kind == "Service"]
    for groups in (policy["ingress"], services):
        assert sorted(p["port"] for group in groups for p in group["ports"]) == [7101, 7102, 7103]


def test_a_secret_of_the_users_own_needs_no_access_to_the_api():
    assert not {o["kind"] for o in built("lean")} & {"Secret", "Role", "RoleBinding"}
    assert "initContainers" not in pod_of("lean")
    assert [volume["name"] for volume in pod_of("lean")["volumes"]] == ["config"]


def test_replicas_are_set_only_without_the_autoscaler():
    for release, replicas in (("lean", 1), ("memcached", None)):
        assert find(release, "Deployment")["spec"].get("replicas") == replicas
        assert bool(find(release, "HorizontalPodAutoscaler")) == (replicas is None)


def test_only_a_change_of_settings_changes_the_checksum():
    def checksum(values):
        (deployment,) = (o for o in render(values) if o["kind"] == "Deployment")
        return deployment["spec"]["template"]["metadata"]["annotations"]["checksum/config"]

    assert checksum("{}") == checksum("replicas: 3") != checksum("config: {ttl: 2h}")


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


@pytest.mark.parametrize(
    ("release", "values", "name"),
    [
        ("infercache", "{}", "infercache"),
        ("search", "{}", "search-infercache"),
        ("infercache-eu", "{}", "infercache-eu"),
        ("search", "nameOverride: cache", "search-cache"),
        ("search", "{nameOverride: cache, fullnameOverride: front}", "front"),
    ],
)
def test_objects_are_named_as_in_most_charts(release, values, name):
    services = of_kind(render(values, release), "Service")
    assert [each["metadata"]["name"] for each in services] == [name, f"{name}-admin"]


def test_long_names_stay_apart_and_fit_a_stateful_set():
    releases = [render("memcached: {enabled: true}", "a" * 52 + last) for last in "bc"]
    first, second = (of_kind(each, "StatefulSet")[0]["metadata"]["name"] for each in releases)
    assert first != second and len(first) <= 52


@pytest.mark.parametrize(
    ("image", "expected"),
    [("{digest: '%s'}", "infercache@%s"), ("{tag: v1, digest: '%s'}", "infercache:v1@%s")],
)
def test_a_digest_pins_the_image(image, expected):
    digest = "sha256:" + "0" * 64
    (deployment,) = of_kind(render(f"image: {image % digest}"), "Deployment")
    pod = deployment["spec"]["template"]["spec"]
    assert {c["image"] for c in pod["initContainers"] + pod["containers"]} == {expected % digest}


@pytest.mark.parametrize(
    ("values", "ports"),
    [
        ("{}", []),
        ("ingress: {enabled: true}", [8100]),
        ("ingress: {enabled: true, port: grpc}", [8101]),
        ("service: {type: NodePort}", [8100, 8101]),
        ("{service: {type: NodePort}, networkPolicy: {publishedTo: [{podSelector: {}}]}}", []),
    ],
)
def test_only_a_published_port_admits_anyone(values, ports):
    (policy,) = of_kind(render(values), "NetworkPolicy")
    open_rules = [rule for rule in policy["spec"]["ingress"] if "from" not in rule]
    assert sorted(port["port"] for rule in open_rules for port in rule["ports"]) == ports


def test_alerts_and_panels_read_only_their_own_release():
    objects = render("monitoring: {enabled: true}", "search")
    (group,) = of_kind(objects, "PrometheusRule")[0]["spec"]["groups"]
    files = {name: text for o in of_kind(objects, "ConfigMap") for name, text in o["data"].items()}
    dashboard = json.loads(files["search-infercache.json"])
    queries = [rule["expr"] for rule in group["rules"]]
    queries += [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    series = re.findall(r"\b(?:infercache_\w+|process_\w+|up\b)(\{job=[^,}]*)?", " ".join(queries))
    assert set(series) == {'{job="search-infercache"'}
    assert dashboard["uid"] == "search-infercache"


@pytest.mark.parametrize("block", [b for b in blocks("yaml") if b.kind == "Helm values"], ids=str)
def test_the_manuals_values_render(block):
    assert render(block.text) != render("{}")
