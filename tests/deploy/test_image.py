"""deploy/Dockerfile builds, and the chart's container gives hits from the image: `make test-image`.

With INFERCACHE_INTERPRETED=1 the build skips the compiler, which is most of its time.
"""

import collections
import json
import os
from dataclasses import dataclass

import pytest
import yaml
from packaging.utils import canonicalize_name

from deploy.generate.helm import render
from infercache_compiled import SWITCH, switched_off
from loadtest.testbed.install import InstallError, run
from loadtest.testbed.process import ServerProcess, free_address, http_ok
from loadtest.testbed.triton import Triton
from tests.deploy.image_builder import MIRROR_FILES, Buildah
from tests.deploy.locks import versions_in
from tests.deploy.manifests import named, variables_of
from tests.support.main_job import MODEL, assert_a_repeat_hits

pytestmark = pytest.mark.timeout(1200)

IMAGE = "localhost/infercache"
LOOPBACK, EVERY_ADDRESS = "127.0.0.1", "0.0.0.0"
LISTENERS = ("listen", "rest_listen", "http_listen", "admin_listen")
# buildah cannot mount the root read-only. The image's user can write to these folders alone.
WORLD_WRITABLE = ("/tmp", "/var/tmp", "/run/lock")


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    buildah = Buildah(tmp_path_factory.mktemp("image"))
    try:
        buildah.build(IMAGE, CFLAGS="-O0", **{SWITCH: os.environ[SWITCH] if switched_off() else ""})
        yield buildah
    finally:
        buildah.remove_everything()


@pytest.fixture(scope="module")
def triton():
    with Triton([MODEL], http=True) as server:
        yield server


@pytest.fixture(scope="module")
def addresses():
    return {listener: free_address() for listener in LISTENERS}


@dataclass(frozen=True)
class Release:
    pod: dict
    config_files: dict


@pytest.fixture(scope="module")
def release(triton, addresses):
    """The chart, with a user's upstream and rule, and with its ports moved to free ones."""
    config = {
        **{name: at.replace(LOOPBACK, EVERY_ADDRESS) for name, at in addresses.items()},
        "upstreams": {"default": {"addresses": [triton.address], "urls": [triton.url]}},
        "models": [{"match": MODEL.name}],
    }
    objects = {each["kind"]: each for each in render(yaml.safe_dump({"config": config}))}
    return Release(objects["Deployment"]["spec"]["template"]["spec"], objects["ConfigMap"]["data"])


@pytest.fixture(scope="module")
def in_container(buildah, release, tmp_path_factory):
    """The words that run a command as the image's user, with the gateway's variables and files."""
    gateway = named(release.pod["containers"], "gateway")
    config, empty = tmp_path_factory.mktemp("config"), tmp_path_factory.mktemp("empty")
    config.chmod(0o755)
    for name, text in release.config_files.items():
        # The chart insists on every address of a pod. Here those would be this machine's.
        (config / name).write_text(text.replace(EVERY_ADDRESS, LOOPBACK))
    mounts = dict.fromkeys(WORLD_WRITABLE, empty)
    mounts[named(gateway["volumeMounts"], "config")["mountPath"]] = config
    variables = variables_of(gateway, collections.defaultdict(lambda: "a-secrets-value"))
    return [
        *(*buildah.command, "run", "--isolation", "chroot", "--cap-drop", "all"),
        *(f"--volume={folder}:{path}:ro" for path, folder in mounts.items()),
        *(f"--env={name}={value}" for name, value in variables.items()),
        *(buildah.new_container(IMAGE), "--"),
    ]


class Gateway(ServerProcess):
    """The gateway's container, which is ready once each of its probes passes."""

    def __init__(self, words, probes):
        super().__init__()
        self.words, self.probes = words, probes

    def command(self):
        return self.words

    def is_ready(self):
        return all(map(http_ok, self.probes))


def test_the_charts_container_hits_in_front_of_triton(buildah, release, in_container, addresses):
    container = named(release.pod["containers"], "gateway")
    command = container.get("command") or buildah.inspect(IMAGE)["Entrypoint"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    gets = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    probes = [f"http://127.0.0.1:{ports[get['port']]}{get['path']}" for get in gets]

    with Gateway([*in_container, *command, *container["args"]], probes) as gateway:
        assert_a_repeat_hits(addresses["listen"], addresses["rest_listen"])
        assert ("running interpreted" in gateway.log) == switched_off(), gateway.log
        # An operator runs this under `kubectl exec`.
        purge = "infercache", "purge", MODEL.name, "--admin", addresses["admin_listen"]
        assert f"purged {MODEL.name}" in run(*in_container, *purge)


def test_the_image_runs_compiled(in_container):
    mode = "interpreted" if switched_off() else "compiled"
    assert mode in run(*in_container, "infercache", "--version").split()


def test_the_images_user_is_the_charts_and_can_write_nowhere(release, in_container):
    context = release.pod["securityContext"]
    assert int(run(*in_container, "id", "-u")) == context["runAsUser"] != 0
    assert int(run(*in_container, "id", "-g")) == context["runAsGroup"] != 0
    writable = "find / -xdev ! -readable -prune -o ! -type l ! -type c -writable -print"
    assert run(*in_container, "sh", "-c", f"{writable} 2>/dev/null; true") == ""


def test_the_init_containers_command_is_in_the_image(release, in_container):
    command = named(release.pod["initContainers"], "fill-secret")["command"]
    with pytest.raises(InstallError, match=r"usage: fill_secret\.py"):
        run(*in_container, *command)


def test_the_image_holds_the_locked_versions_and_nothing_else(in_container):
    script = """
import importlib.metadata, json
print(json.dumps({each.name: each.version for each in importlib.metadata.distributions()}))
"""
    listed = json.loads(run(*in_container, "python", "-c", script))
    installed = {canonicalize_name(name): version for name, version in listed.items()}
    del installed["infercache"]
    assert installed == versions_in("runtime.txt")


def test_the_image_holds_no_compiler_source_or_mirror_settings(buildah, in_container):
    paths = " ".join([*MIRROR_FILES, "/usr/bin/gcc", "/src"])
    script = f"for path in {paths}; do if [ -s $path ]; then echo $path; fi; done"
    assert run(*in_container, "sh", "-c", script) == ""
    names = {variable.partition("=")[0] for variable in buildah.inspect(IMAGE)["Env"]}
    assert names == {"PATH", "INFERCACHE_LISTEN", "INFERCACHE_HTTP_LISTEN"}
