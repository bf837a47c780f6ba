"""The overlays and the chart go onto a real kube-apiserver. `make test-cluster` runs these."""

import itertools
import json
from urllib.error import HTTPError

import pytest

from deploy.fill_secret import fill, secret_api
from deploy.generate.helm import CHART, helm
from loadtest.testbed.install import InstallError
from loadtest.testbed.kubernetes import HOST, ApiServer, Etcd
from tests.deploy.manifests import RELEASES, TARGETS, built

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
INSTALLS = {name: ("--values", path) for name, path in RELEASES.items()} | {
    "defaults": (),
    "sidecar": ("--set", "sidecar.enabled=true,redis.enabled=true,existingSecret=mine"),
}
_numbers = itertools.count()


def custom_resource(kind):
    """Stands in for the Prometheus Operator's definition, and takes any fields."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def listed(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


@pytest.fixture(scope="module")
def server():
    with Etcd() as etcd, ApiServer(etcd) as server:
        kinds = [custom_resource(kind) for kind in ("ServiceMonitor", "PrometheusRule")]
        server.kubectl("create", "-f", "-", input=listed(kinds))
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

    def install(self, *flags):
        return self.helm("upgrade", "--install", "infercache", CHART, *flags)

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
def as_the_pod(namespace, tmp_path, monkeypatch):
    """The init container's way to a Secret, with its service account's token."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(namespace.server.port))

    def api(secret):
        (tmp_path / "token").write_text(namespace.kubectl("create", "token", "infercache"))
        (tmp_path / "namespace").write_text(namespace.name)
        (tmp_path / "ca.crt").write_text(namespace.server.ca_file.read_text())
        return secret_api(secret, tmp_path)

    return api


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


def test_a_second_release_in_a_namespace_is_refused(namespace):
    namespace.install()
    with pytest.raises(InstallError, match="cannot be imported into the current release"):
        namespace.helm("install", "another", CHART)
