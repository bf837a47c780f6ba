"""The kustomize manifests: the chart's defaults as the base, and what each feature changes."""

import re
import textwrap

import yaml

from deploy.generate.helm import CHART, enabling, render

LAYERS = {
    "redis": "components/redis",
    "monitoring": "components/monitoring",
    "sidecar": "overlays/sidecar",
    "kserve": "overlays/kserve",
}
MERGED_BY_NAME = {"initContainers", "containers", "env", "volumes"}
HELM_LABELS = (
    "helm.sh/chart",
    *(f"app.kubernetes.io/{name}" for name in ("instance", "managed-by", "version")),
)
HEADER = "# Generated from deploy/chart by `make manifests`, which overwrites edits.\n"


def files() -> dict[str, str]:
    """By their paths under deploy/."""
    base = _objects()
    texts = {"base/infercache.yaml": _settings(), "base/resources.yaml": _dump(base.values())}
    for feature, folder in LAYERS.items():
        objects = _objects(feature)
        if added := [new for key, new in objects.items() if key not in base]:
            texts[f"{folder}/resources.yaml"] = _dump(added)
        for (kind, name), old in base.items():
            new = objects.get((kind, name))
            if new != old:
                target = {"apiVersion": old["apiVersion"], "kind": kind, "metadata": {"name": name}}
                patch = target | (_patch(old, new) if new else {"$patch": "delete"})
                texts[f"{folder}/{name}-{kind.lower()}.yaml"] = _dump([patch])
    return {path: HEADER + text for path, text in texts.items()}


def _settings():
    """Cuts the settings from values.yaml with their comments, one of which is the upstream."""
    values = (CHART / "values.yaml").read_text()
    config = textwrap.dedent(re.search(r"(?ms)^config:\n(.*?)\n(?=^\S)", values)[1])
    config = re.sub(r" If you give no upstream.*", "", config)
    return re.sub(r"(?m)^# (upstreams:|  )", r"\1", config)


def without_helm_labels(objects: list[dict]) -> list[dict]:
    """Removes the labels that describe a Helm release from the objects and their pods."""
    for each in objects:
        for part in filter(None, (each, each.get("spec", {}).get("template"))):
            for label in HELM_LABELS:
                part["metadata"]["labels"].pop(label, None)
    return objects


def _objects(*features):
    rendered = without_helm_labels(render(enabling(*features)))
    objects = {(o["kind"], o["metadata"]["name"]): o for o in rendered}
    # kustomize makes this ConfigMap itself, and rolls the pods by its name.
    del objects["ConfigMap", "infercache-config"]
    pod = objects["Deployment", "infercache"]["spec"]["template"]
    del pod["metadata"]["annotations"]["checksum/config"]
    return objects


def _patch(old, new):
    """The strategic merge patch that turns one mapping into the other."""
    patch = {key: None for key in old if key not in new}
    for key, value in new.items():
        if key in old and value == old[key]:
            continue
        if key in old and isinstance(value, dict):
            patch[key] = _patch(old[key], value)
        elif key in old and key in MERGED_BY_NAME:
            before = {item["name"]: item for item in old[key]}
            patch[key] = [
                {"name": item["name"]} | _patch(before.get(item["name"], {}), item)
                for item in value
                if item not in old[key] or _is_cited(item, value, old[key])
            ]
        else:
            patch[key] = value
    return patch


def _is_cited(variable, new, old):
    """kustomize puts a patch's items first, and `$(NAME)` needs NAME to come before it."""
    changed = (item for item in new if item not in old)
    return any(f"$({variable['name']})" in item.get("value", "") for item in changed)


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as a block, so that a program can be read."""

    def represent_scalar(self, tag, value, style=None):
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _dump(objects):
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=100)
