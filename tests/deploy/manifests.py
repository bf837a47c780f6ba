"""What deploy/ holds, built with kustomize or Helm, and each gateway container ready to run."""

import functools
import json
import re
from pathlib import Path

import yaml

from deploy.generate.helm import DEPLOY, render
from loadtest.testbed.install import install, run

TARGETS = {"base": DEPLOY / "base"} | {p.name: p for p in sorted((DEPLOY / "overlays").iterdir())}
RELEASES = {p.stem: p for p in sorted(Path(__file__).with_name("values").iterdir())}
"""Values files for what only the chart does."""
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")


@functools.cache
def built(target):
    if target in RELEASES:
        return render(RELEASES[target].read_text())
    return list(yaml.safe_load_all(run(install("kustomize"), "build", TARGETS[target])))


def find(target, kind, name="infercache"):
    found = (o for o in built(target) if (o["kind"], o["metadata"]["name"]) == (kind, name))
    return next(found, None)


def pod_of(target, name="infercache"):
    return find(target, "Deployment", name)["spec"]["template"]["spec"]


def named(items, name):
    return next(item for item in items if item["name"] == name)


def _in_image(arguments, environment, **rest):
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1])
    defaults = dict(re.findall(r"(INFERCACHE_\w+)=(\S+)", DOCKERFILE))
    return {"command": entrypoint + arguments, "env": defaults | environment, **rest}


def variables_of(container, secrets, namespace="inference"):
    """A container's variables as the kubelet sets them: `$(NAME)` reads only earlier ones."""
    variables = {}
    for variable in container["env"]:
        source = variable.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            value = secrets[reference["name"], reference["key"]]
        elif source:
            value = {"metadata.namespace": namespace}[source["fieldRef"]["fieldPath"]]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda m: variables.get(m[1], m[0]), variable["value"])
        variables[variable["name"]] = value
    return variables


def _environment(target, container):
    """Only the keys that the init container fills have values, or else the user's own."""
    inits = pod_of(target).get("initContainers")
    secret, *keys = named(inits, "fill-secret")["args"] if inits else ("my-secret", "admin-token")
    return variables_of(container, {(secret, key): f"random-{key}" for key in keys})


def _redis_arguments(target):
    if not find(target, "Deployment", "infercache-redis"):
        return None
    (redis,) = pod_of(target, "infercache-redis")["containers"]
    variables = _environment(target, redis)
    return [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], word) for word in redis["args"]]


def _memcached(target):
    """Its arguments, and its pods' host names."""
    if not (nodes := find(target, "StatefulSet", "infercache-memcached")):
        return None, []
    name, spec = nodes["metadata"]["name"], nodes["spec"]
    service = find(target, "Service", spec["serviceName"])["metadata"]["name"]
    (container,) = spec["template"]["spec"]["containers"]
    return container["args"], [f"{name}-{n}.{service}" for n in range(spec["replicas"])]


def kubernetes_container(target):
    pod = pod_of(target)
    gateway = named(pod["containers"], "gateway")
    mount = named(gateway["volumeMounts"], "config")
    config = find(target, "ConfigMap", named(pod["volumes"], mount["name"])["configMap"]["name"])
    ports = {port["name"]: port["containerPort"] for port in gateway["ports"]}
    probes = [gateway[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    service, admin = (find(target, "Service", name) for name in ("infercache", "infercache-admin"))
    served = {
        p["name"]: ports[p["targetPort"]] for s in (service, admin) for p in s["spec"]["ports"]
    }
    memcached, nodes = _memcached(target)
    services = [o["metadata"]["name"] for o in built(target) if o["kind"] == "Service"]
    return _in_image(
        gateway["args"],
        _environment(target, gateway),
        files={f"{mount['mountPath']}/{name}": text for name, text in config["data"].items()},
        probes=[f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}" for probe in probes],
        addresses={name: f"127.0.0.1:{port}" for name, port in served.items()},
        redis=_redis_arguments(target),
        memcached=memcached,
        hosts=["triton", *services, *nodes],
    )


def compose_container():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    gateway = services["gateway"]
    source, mount, _ = gateway["volumes"][0].split(":")
    rest, grpc, http = (f"127.0.0.1:{port.split(':')[-1]}" for port in gateway["ports"])
    return _in_image(
        gateway["command"],
        gateway["environment"],
        files={f"{mount}/infercache.yaml": (DEPLOY / source / "infercache.yaml").read_text()},
        probes=[f"http://{http}/readyz"],
        addresses={"rest": rest, "grpc": grpc, "http": http, "admin": "127.0.0.1:8103"},
        redis=["--port", "6379", *services["redis"]["command"][1:]],
        memcached=None,
        hosts=list(services),
    )
