"""The overlays and the chart go onto a real kube-apiserver. `make test-cluster` runs these."""

import itertools
import json
import re
import runpy
from urllib.error import HTTPError

import pytest

from deploy.fill_secret import fill, secret_api
from deploy.generate.helm import CHART, DEPLOY, helm
from loadtest.testbed.install import ROOT, InstallError, run
from loadtest.testbed.kubernetes import HOST, ApiServer, Etcd
from tests.deploy.manifests import RELEASES, TARGETS, built

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
INSTALLS = {name: ("--values", path) for name, path in RELEASES.items()} | {
    "defaults": (),
    "sidecar": ("--set", "sidecar.enabled=true,redis.enabled=true,existingSecret=mine"),
}
EVERY_FEATURE = "--set=" + ",".join(
    f"{feature}.enabled=true" for feature in ("redis", "memcached", "monitoring", "kserve")
)
KINDS = (
    "deployments,statefulsets,services,configmaps,secrets,serviceaccounts,roles,rolebindings,"
    "ingresses,networkpolicies,poddisruptionbudgets,horizontalpodautoscalers,servicemonitors,"
    "prometheusrules"
)
LAST_RELEASE = "5d15cc2"
_numbers = itertools.count()


def custom_resource(kind, group="monitoring.coreos.com", version="v1"):
    """Stands in for the definition of the Prometheus Operator or KServe, and takes any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def listed(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


@pytest.fixture(scope="module")
def server():
    with Etcd() as etcd, ApiServer(etcd) as server:
        kinds = [custom_resource(kind) for kind in ("ServiceMonitor", "PrometheusRule")]
        kinds.append(custom_resource("InferenceService", "serving.kserve.io", "v1beta1"))
        server.kubectl("create", "-f", "-", input=listed(kinds))
        server.kubectl("create", "priorityclass", "serving", "--value=1000")
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield server


class Namespace:
    """A new one, at the `restricted` Pod Security level."""

    def __init__(self, server):
        self.server, self.name = server, f"test-{next(_numbers)}"
        namespace = {"kind": "Namespace", "metadata": {"name": self.name, "labels": RESTRICTED}}
        # A controller would add this account.
        account = {"kind": "ServiceAccount", "metadata": {"name": "default"}}
        self.create([{"apiVersion": "v1"} | each for each in (namespace, account)])

    def kubectl(self, *arguments, **options):
        return self.server.kubectl("--namespace", self.name, *arguments, **options)

    def create(self, objects, *flags):
        return self.kubectl("create", *flags, "-f", "-", input=listed(objects))

    def get(self, what):
        return json.loads(self.kubectl("get", what, "--output=json"))

    def helm(self, *arguments):
        where = {"kubeconfig": self.server.kubeconfig, "cwd": self.server.directory}
        output = helm("--namespace", self.name, *arguments, **where)
        assert "warn" not in output.lower(), output
        return output

    def install(self, *flags, release="infercache", chart=CHART):
        return self.helm("upgrade", "--install", release, chart, *flags)

    def objects_of(self, release):
        """Returns the live objects that a release owns, by kind and name."""
        return {
            (each["kind"], each["metadata"]["name"]): each
            for each in self.get(KINDS)["items"]
            if each["metadata"].get("annotations", {}).get("meta.helm.sh/release-name") == release
        }

    def assert_pods_are_admitted(self):
        workloads = self.get("deployments,statefulsets")["items"]
        pods = [
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": each["metadata"]["name"]}}
            | {"spec": each["spec"]["template"]["spec"]}
            for each in workloads
        ]
        assert self.create(pods, "--dry-run=server").count(" created") == len(pods) > 0


@pytest.fixture
def namespace(server):
    return Namespace(server)


@pytest.fixture
def account_of(namespace, tmp_path, monkeypatch):
    """Gives the folder in which a pod finds the token of a service account."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(namespace.server.port))

    def mount(account):
        (tmp_path / "token").write_text(namespace.kubectl("create", "token", account))
        (tmp_path / "namespace").write_text(namespace.name)
        (tmp_path / "ca.crt").write_text(namespace.server.ca_file.read_text())
        return tmp_path

    return mount


@pytest.fixture
def as_the_pod(account_of):
    """The init container's way to a Secret, with its service account's token."""
    return lambda secret, account="infercache": secret_api(secret, account_of(account))


@pytest.fixture(scope="module")
def last_chart(tmp_path_factory):
    """The chart of the last release, from the repository's history."""
    folder = tmp_path_factory.mktemp("last-release")
    try:
        run("git", "archive", "-o", folder / "chart.tar", LAST_RELEASE, "deploy/chart", cwd=ROOT)
    except InstallError as error:
        pytest.fail(
            f"the upgrade needs commit {LAST_RELEASE}; run `git fetch --unshallow`: {error}"
        )
    run("tar", "-xf", "chart.tar", cwd=folder)
    return folder / "deploy/chart"


@pytest.mark.parametrize("target", TARGETS)
def test_an_overlay_applies(namespace, target):
    assert namespace.kubectl("apply", "-k", TARGETS[target]).count(" created") == len(built(target))
    namespace.assert_pods_are_admitted()


@pytest.mark.parametrize("name", INSTALLS)
def test_a_release_installs(namespace, name):
    assert "STATUS: deployed" in namespace.install(*INSTALLS[name])
    namespace.assert_pods_are_admitted()


def test_a_privileged_pod_would_be_caught(namespace):
    with pytest.raises(InstallError, match="violate PodSecurity"):
        namespace.kubectl("create", "deployment", "loose", "--image=infercache")


@pytest.mark.parametrize("tool", ["kubectl", "helm"])
def test_the_filled_secret_outlasts_an_upgrade(namespace, as_the_pod, tool):
    def deploy(*, redis):
        if tool == "helm":
            namespace.install("--set", f"redis.enabled={str(redis).lower()}")
        else:
            namespace.kubectl("apply", "-k", TARGETS["redis" if redis else "base"])

    deploy(redis=False)
    assert fill(as_the_pod("infercache"), ["admin-token"]) == ["admin-token"]
    before = namespace.get("secret/infercache")["data"]
    deploy(redis=True)
    assert fill(as_the_pod("infercache"), ["admin-token", "redis-password"]) == ["redis-password"]
    assert before.items() < namespace.get("secret/infercache")["data"].items()
    with pytest.raises(HTTPError, match="Forbidden"):
        fill(as_the_pod("another"), ["key"])


def test_an_upgrade_leaves_the_autoscalers_replicas(namespace):
    namespace.install()
    namespace.kubectl("scale", "deployment/infercache", "--replicas=7")
    namespace.install("--set", "config.ttl=2h")
    assert namespace.get("deployment/infercache")["spec"]["replicas"] == 7


def pods_in(objects):
    """Returns the pod template of each workload, by the workload's name."""
    specs = {name: each.get("spec", {}) for (_, name), each in objects.items() if is_workload(each)}
    return {name: spec["template"] for name, spec in specs.items()}


def is_workload(manifest):
    return manifest["kind"] in ("Deployment", "StatefulSet")


def selectors_in(value):
    """Yields the labels of every selector in some objects, however deep it lies."""
    if isinstance(value, list):
        for item in value:
            yield from selectors_in(item)
    elif isinstance(value, dict):
        if "matchLabels" in value:
            yield value["matchLabels"]
        if value.get("kind") == "Service" and "selector" in value["spec"]:
            yield value["spec"]["selector"]
        yield from selectors_in(list(value.values()))


def assert_are_apart(namespace, *releases):
    for one, other in itertools.permutations(map(namespace.objects_of, releases)):
        selectors = list(selectors_in(list(one.values())))
        theirs = [
            each["metadata"]["labels"] for each in (*other.values(), *pods_in(other).values())
        ]
        assert selectors and theirs
        assert not [s for s in selectors for labels in theirs if s.items() <= labels.items()]


def test_the_usual_values_reach_the_cluster(namespace, as_the_pod):
    namespace.install("--values", RELEASES["usual"], "--set=fullnameOverride=front", release="a")
    objects = namespace.objects_of("a")
    pods = pods_in(objects)
    assert set(pods) == {"front", "front-redis", "front-memcached", "front-kserve"}
    assert {o["metadata"]["labels"]["team"] for o in (*objects.values(), *pods.values())} == {"007"}
    context = {"runAsNonRoot": True, "runAsUser": 1234, "fsGroup": 2000}
    for pod in pods.values():
        assert pod["spec"]["priorityClassName"] == "serving"
        assert pod["spec"]["securityContext"] == context | {
            "seccompProfile": {"type": "RuntimeDefault"}
        }

    pod = pods["front"]["spec"]
    for container in pod["initContainers"] + pod["containers"]:
        assert container["image"] == "infercache@sha256:" + "0123456789abcdef" * 4
        assert container["imagePullPolicy"] == "Always"
        assert container["securityContext"]["readOnlyRootFilesystem"] is False
    (spread,) = pod["topologySpreadConstraints"]
    assert spread["topologyKey"] == "topology.kubernetes.io/zone"
    assert spread["labelSelector"] == objects["Deployment", "front"]["spec"]["selector"]

    assert pod["serviceAccountName"] == "my-account"
    assert objects["ServiceAccount", "my-account"]["metadata"]["annotations"]["role"] == "1"
    assert fill(as_the_pod("front", "my-account"), ["admin-token"]) == ["admin-token"]

    service, admin = (objects["Service", name] for name in ("front", "front-admin"))
    assert service["spec"]["type"] == "LoadBalancer"
    assert service["spec"]["loadBalancerSourceRanges"] == ["10.0.0.0/8"]
    assert service["metadata"]["annotations"]["internal"] == "true"
    # The monitoring port is not published.
    assert {p["name"]: p["port"] for p in service["spec"]["ports"]} == {"grpc": 8001, "rest": 80}
    assert [port["name"] for port in admin["spec"]["ports"]] == ["admin", "http"]

    ingress = objects["Ingress", "front"]["spec"]
    assert (ingress["ingressClassName"], ingress["tls"][0]["hosts"]) == (
        "nginx",
        ["models.example"],
    )
    (path,) = ingress["rules"][0]["http"]["paths"]
    assert path["path"] == "/v2"
    assert path["backend"]["service"] == {"name": "front", "port": {"name": "rest"}}


def test_two_releases_share_a_namespace(namespace):
    for release in ("search", "ranking"):
        namespace.install(EVERY_FEATURE, release=release)
    namespace.assert_pods_are_admitted()
    assert_are_apart(namespace, "search", "ranking")
    # Nothing refers to an object by the name that a lone release would have.
    for release in ("search", "ranking"):
        pods = json.dumps([pod["spec"] for pod in pods_in(namespace.objects_of(release)).values()])
        assert f"{release}-infercache-redis:6379" in pods
        assert not re.search(r"(?<!-)infercache-(config|redis|memcached|predictors|kserve)", pods)


@pytest.mark.parametrize(
    ("release", "flags"),
    [("infercache", ["--values", RELEASES["everything"]]), ("cache", ["--reuse-values"])],
    ids=["the same values", "another name, and reused values"],
)
def test_the_last_release_upgrades_in_place(namespace, as_the_pod, last_chart, release, flags):
    namespace.install("--values", RELEASES["everything"], release=release, chart=last_chart)
    fill(as_the_pod("infercache"), ["admin-token", "redis-password"])
    before = namespace.objects_of(release)
    # The second upgrade starts from this chart, and must keep the names too.
    for _ in range(2):
        assert "STATUS: deployed" in namespace.install(*flags, release=release)
    after = namespace.objects_of(release)

    assert {name for _, name in after.keys() - before.keys()} == {"infercache-kserve"}
    for key, old in before.items():
        assert after[key]["metadata"]["uid"] == old["metadata"]["uid"]
        # The Services still select the old pods, which serve until the new ones are ready.
        if key != ("Service", "infercache-predictors"):
            assert list(selectors_in(after[key])) == list(selectors_in(old))
    for store in ("infercache-redis", "infercache-memcached"):  # a restart would empty it
        assert pods_in(after)[store] == pods_in(before)[store]
    for field in ("clusterIP", "ports"):
        old, new = (each["Service", "infercache"]["spec"][field] for each in (before, after))
        assert new == old
    assert after["Secret", "infercache"]["data"] == before["Secret", "infercache"]["data"]
    namespace.assert_pods_are_admitted()

    namespace.install(EVERY_FEATURE, release="second")
    namespace.install(EVERY_FEATURE, release="second")
    assert_are_apart(namespace, release, "second")


def kserve_pod(component, **labels):
    """The labels that KServe's controller, and Knative's, give a pod of `my-model`."""
    return {"serving.kserve.io/inferenceservice": "my-model", "component": component} | labels


def knative_pod(component, number):
    revision = f"my-model-{component}-{number:05}"
    return kserve_pod(component, app=revision, **{"serving.knative.dev/revision": revision})


def rolled_out(**numbers):
    """An InferenceService's status under Knative, where each component's latest revision is 2."""
    return {
        "components": {
            component: {
                "latestReadyRevision": f"my-model-{component}-00002",
                "latestRolledoutRevision": f"my-model-{component}-{number:05}",
            }
            for component, number in numbers.items()
        }
    }


KSERVE_PODS = {
    "stable": kserve_pod("predictor", app="isvc.my-model-predictor"),
    "canary": kserve_pod("predictor", app="isvc.my-model-v2-predictor"),
    "transformer": kserve_pod("transformer", app="isvc.my-model-transformer"),
    **{f"{c} {n}": knative_pod(c, n) for c in ("predictor", "transformer") for n in (1, 2)},
}
CANARY = [{"trafficPercent": 0, "predictor": {"name": "v2"}}]
BOTH = {"predictor": {}, "transformer": {}}
ROLLOUT = [
    ({"predictor": {}, "canary": CANARY}, {}, "stable"),
    ({"predictor": {"name": "v2"}}, {}, "canary"),
    (BOTH, {}, "transformer"),
    ({"predictor": {"canaryTrafficPercent": 0}}, rolled_out(predictor=1), "predictor 1"),
    ({"predictor": {}}, rolled_out(predictor=2), "predictor 2"),
    (BOTH, rolled_out(predictor=2, transformer=1), "transformer 1"),
]
"""An InferenceService's spec and status at each step, and the pod that should then be called."""


@pytest.mark.parametrize("tool", ["kubectl", "helm"])
def test_only_the_stable_pods_that_clients_call_are_selected(
    namespace, account_of, last_chart, monkeypatch, tmp_path, tool
):
    def deploy(*flags):
        if tool == "helm":
            namespace.install("--set=kserve.enabled=true", *flags)
        else:
            namespace.kubectl("apply", "-k", TARGETS["kserve"])

    def selected():
        selector = namespace.get("service/infercache-predictors")["spec"]["selector"]
        return [name for name, labels in KSERVE_PODS.items() if selector.items() <= labels.items()]

    if tool == "helm":
        namespace.install("--set=kserve.enabled=true", chart=last_chart)
        assert {"stable", "canary"} < set(selected())
    deploy()
    pod = namespace.get("deployment/infercache-kserve")["spec"]["template"]["spec"]
    arguments, account = pod["containers"][0]["args"], account_of(pod["serviceAccountName"])
    (text,) = namespace.get("configmap/infercache-kserve")["data"].values()
    (program := tmp_path / "program.py").write_text(text)
    monkeypatch.syspath_prepend(DEPLOY)
    follow = runpy.run_path(str(program))["follow"]

    head = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    for spec, status, expected in ROLLOUT:
        manifest = head | {"metadata": {"name": "my-model"}, "spec": spec, "status": status}
        namespace.kubectl("apply", "-f", "-", input=json.dumps(manifest))
        follow(*arguments, account=account)
        assert selected() == [expected]

    follow(*arguments, "predictor", account=account)
    deploy("--set=config.ttl=2h")
    assert selected() == ["predictor 2"]
    with pytest.raises(HTTPError, match="Forbidden"):
        follow("infercache", "my-model", account=account)
