"""Every overlay builds, fits the Kubernetes schemas, and agrees with the gateway's settings."""

import json
import re
import shutil
import tomllib

import kubernetes_validate
import pytest
import yaml

from deploy.generate.helm import OLDEST_KUBERNETES
from infercache.config.caches import RedisSettings
from infercache.config.loader import load_settings
from infercache.config.settings import Settings
from infercache.frontends.http.renditions import _MAX_BYTES as MOST_RENDITION_BYTES
from loadtest.testbed.install import ROOT, install, run
from tests.deploy.manifests import (
    DEPLOY,
    DOCKERFILE,
    RELEASES,
    TARGETS,
    built,
    compose_container,
    find,
    kubernetes_container,
    named,
    pod_of,
)
from tests.support.internals import STORE_FLUSH_SECONDS

CUSTOM_KINDS = {"ServiceMonitor", "PrometheusRule"}
MIB = 2**20


@pytest.fixture(scope="module")
def settings():
    return Settings.model_validate(yaml.safe_load((DEPLOY / "base/infercache.yaml").read_text()))


def test_every_object_fits_its_schema():
    distinct = {json.dumps(o): o for target in [*TARGETS, *RELEASES] for o in built(target)}
    for manifest in distinct.values():
        if manifest["kind"] not in CUSTOM_KINDS:
            kubernetes_validate.validate(manifest, OLDEST_KUBERNETES, strict=True)


def test_a_misspelt_field_would_be_caught():
    service = find("base", "Service") | {"spec": {"selectors": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(service, OLDEST_KUBERNETES, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_only_monitoring_needs_custom_resources(target):
    custom = {manifest["kind"] for manifest in built(target)} & CUSTOM_KINDS
    assert custom == (CUSTOM_KINDS if target == "monitoring" else set())


@pytest.mark.parametrize("target", TARGETS)
def test_no_secret_is_committed(target):
    secrets = [manifest for manifest in built(target) if manifest["kind"] == "Secret"]
    assert [set(secret) for secret in secrets] == [{"apiVersion", "kind", "metadata"}]


@pytest.mark.parametrize("target", TARGETS)
def test_the_settings_fit_the_pod(target, settings):
    pod = pod_of(target)
    limits = named(pod["containers"], "gateway")["resources"]["limits"]
    assert settings.workers == "auto"
    memory = int(limits["memory"].removesuffix("Mi")) * MIB
    assert most_memory(settings, int(limits["cpu"])) <= memory
    assert longest_drain(settings) <= pod["terminationGracePeriodSeconds"]


def most_memory(settings, workers):
    """The sum that docs/deployment.md explains."""
    # Each port and the upstreams have a budget. Growing bodies and the supervisor have a quarter.
    in_flight = (3 + 2 / 4) * settings.limits.bytes_in_flight
    processes = (workers + 1) * 80 * MIB + workers * MOST_RENDITION_BYTES
    write_queue = RedisSettings.model_fields["write_queue"].default
    return 1.25 * settings.caches.local.size + in_flight + processes + write_queue


def longest_drain(settings):
    closing = 10  # the admin and HTTP ports, saved state and the last spans
    return settings.drain.delay + settings.drain.timeout + STORE_FLUSH_SECONDS + closing


def test_the_settings_fit_the_compose_file(settings):
    gateway = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["gateway"]
    workers = int(gateway["environment"]["INFERCACHE_WORKERS"])
    assert most_memory(settings, workers) <= int(gateway["mem_limit"].removesuffix("m")) * MIB
    assert longest_drain(settings) <= int(gateway["stop_grace_period"].removesuffix("s"))


def test_triton_is_one_recent_image_from_its_registry():
    image = named(pod_of("sidecar")["initContainers"], "triton")["image"]
    # Releases before 25.07 have holes that let a caller run code.
    assert re.fullmatch(r"nvcr\.io/nvidia/tritonserver:(\d\d\.\d\d)-py3", image)[1] >= "25.07"
    assert f"${{TRITON_IMAGE:-{image}}}" in (DEPLOY / "compose.yaml").read_text()


@pytest.mark.parametrize("target", [*TARGETS, "compose"])
def test_the_image_does_not_override_the_files_addresses(target, tmp_path):
    container = compose_container() if target == "compose" else kubernetes_container(target)
    (text,) = container["files"].values()
    addresses = {"listen": "[::]:7101", "http_listen": "[::]:7102"}
    (path := tmp_path / "edited.yaml").write_text(yaml.safe_dump(yaml.safe_load(text) | addresses))
    loaded = load_settings({"config": str(path)}, container["env"])
    assert {name: getattr(loaded, name) for name in addresses} == addresses


def test_the_service_monitor_finds_the_metrics_port():
    monitor, service = find("monitoring", "ServiceMonitor")["spec"], find("monitoring", "Service")
    labels = service["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert labels[monitor["jobLabel"]] == "infercache"
    assert named(service["spec"]["ports"], monitor["endpoints"][0]["port"])["port"] == 8102


def test_the_image_holds_this_version_and_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    version = project["project"]["version"]
    chart = yaml.safe_load((DEPLOY / "chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    image = f"infercache:{version}"
    assert named(pod_of("base")["containers"], "gateway")["image"] == image
    assert f"image: {image}\n" in (DEPLOY / "compose.yaml").read_text()

    copies = [line.split()[1:-1] for line in DOCKERFILE.splitlines() if line.startswith("COPY")]
    copied = {source for copy in copies if not copy[0].startswith("--") for source in copy}
    admitted = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert copied == admitted
    assert all((ROOT / source).exists() for source in copied)
    assert {package.split("/")[0] for package in packages} <= copied


def test_the_manuals_own_overlay_builds(tmp_path):
    page = (ROOT / "docs/kustomize.md").read_text()
    (example,) = re.findall(r"```yaml\n(apiVersion: kustomize.*?)```", page, re.S)
    overlay = shutil.copytree(DEPLOY, tmp_path / "deploy") / "production"
    overlay.mkdir()
    (overlay / "kustomization.yaml").write_text(example)
    (overlay / "infercache.yaml").write_text("ttl: 7h\n")
    output = run(install("kustomize"), "build", overlay)
    assert output.count("image: my-team/infercache:") == 2
    assert all(part in output for part in ("ttl: 7h", "ServiceMonitor", "redis-password"))


@pytest.mark.parametrize("target", TARGETS)
def test_the_init_container_may_fill_its_secret_and_no_other(target):
    """kustomize rewrites `resourceNames` to a generated ConfigMap's if the two share a name."""
    secret = named(pod_of(target)["initContainers"], "fill-secret")["args"][0]
    (rule,) = find(target, "Role")["rules"]
    assert find(target, "Secret", secret)
    assert rule["resourceNames"] == [secret]
