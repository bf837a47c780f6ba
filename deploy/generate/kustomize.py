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
    """Cut from the text, to keep its comments. The `urls` that the chart adds is one of them."""
    values = (CHART / "values.yaml").read_text()
    config = textwrap.dedent(re.search(r"(?ms)^config:\n(.*?)\n(?=^\S)", values)[1])
    return re.sub(r"# (urls: \S+).*", r"\1", config)


def _objects(*features):
    objects = {(o["kind"], o["metadata"]["name"]): o for o in render(enabling(*features))}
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


def _dump(objects):
    return yaml.safe_dump_all(objects, sort_keys=False, width=100)
