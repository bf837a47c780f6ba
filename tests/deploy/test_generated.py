"""The generated files are current, and kustomize builds from them what Helm renders."""

import shutil

import pytest
import yaml

from deploy.generate import kustomize, values_schema
from deploy.generate.helm import DEPLOY, enabling, render
from loadtest.testbed.install import install, run
from tests.deploy.manifests import TARGETS, built, named


@pytest.mark.parametrize("source", [values_schema, kustomize], ids=["schema", "kustomize"])
def test_generated_files_are_current(source):
    stale = [name for name, text in source.files().items() if (DEPLOY / name).read_text() != text]
    assert not stale, "the chart or the gateway's settings have changed: run `make manifests`"


def comparable(objects):
    """Without the order of variables, or each tool's way to roll the pods on new settings."""
    copies = yaml.safe_load(yaml.safe_dump(objects))
    by_name = {(o["kind"], o["metadata"]["name"]): o for o in copies}
    pod = by_name["Deployment", "infercache"]["spec"]["template"]
    pod["metadata"]["annotations"].pop("checksum/config", None)
    named(pod["spec"]["containers"], "gateway")["env"].sort(key=lambda each: each["name"])
    for key in ("volumes", "initContainers"):
        pod["spec"][key].sort(key=lambda each: each["name"])
    config = by_name.pop(
        ("ConfigMap", named(pod["spec"]["volumes"], "config")["configMap"].pop("name"))
    )
    return by_name | {"settings": yaml.safe_load(config["data"]["infercache.yaml"])}


def chart_with(*features):
    return comparable(kustomize.without_helm_labels(render(enabling(*features))))


@pytest.mark.parametrize("target", TARGETS)
def test_an_overlay_is_the_chart_with_that_feature(target):
    assert comparable(built(target)) == chart_with(*{target} - {"base"})


@pytest.mark.parametrize("overlay", ["sidecar", "kserve"])
def test_components_combine_as_features_do(overlay, tmp_path):
    (folder := shutil.copytree(DEPLOY, tmp_path / "deploy") / "mine").mkdir()
    components = ["../components/redis", "../components/monitoring"]
    (folder / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": [f"../overlays/{overlay}"], "components": components})
    )
    combined = list(yaml.safe_load_all(run(install("kustomize"), "build", folder)))
    assert comparable(combined) == chart_with(overlay, "redis", "monitoring")
