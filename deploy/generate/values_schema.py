"""The chart's values.schema.json."""

import json

from deploy.generate.settings_schema import schema_of
from infercache.config.settings import MOST_WORKERS, Settings


def section(required=None, **properties):
    return {
        "type": "object",
        "additionalProperties": False,
        "required": list(properties) if required is None else required,
        "properties": properties,
    }


def text(pattern):
    return {"type": "string", "pattern": f"^({pattern})$"}


def or_null(schema):
    return schema | {"type": [schema["type"], "null"]}


def whole(least, most=2**31 - 1):
    return {"type": "integer", "minimum": least, "maximum": most}


def list_of(item):
    return {"type": "array", "items": item}


def map_of(value):
    return {"type": "object", "additionalProperties": value}


def having(**properties):
    """An object with these keys, whose others are not checked here."""
    return {"type": "object", "required": list(properties), "properties": properties}


def at(path, schema):
    for key in reversed(path.split(".")):
        schema = {"properties": {key: schema}}
    return schema


TEXT, SWITCH, OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
NAME = text("[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
OPTIONAL_NAME = text("([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?")
# It starts the names of Services, and leaves room for a StatefulSet's suffixes.
SHORT_NAME = text("([a-z]([-a-z0-9]*[a-z0-9])?)?") | {"maxLength": 40}
PORT = whole(1, 65535)
IMAGE = text(r"\S+")
LABELS = map_of(text("([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?"))
QUANTITY = {"type": ["number", "string"], "minimum": 0, "pattern": "^[0-9.]+(m|k|[MGT]|[KMGT]i)?$"}
RESOURCES = section([], requests=map_of(QUANTITY), limits=map_of(QUANTITY))
# No client or probe reaches a pod's loopback.
LISTEN = text(r"(0\.0\.0\.0|\[::\]):[1-9][0-9]{0,4}")


def _config():
    config = schema_of(Settings)
    listens = ["listen", "http_listen", "admin_listen"]
    config["properties"] |= dict.fromkeys([*listens, "rest_listen"], LISTEN)
    config["properties"]["workers"] = {"anyOf": [{"const": "auto"}, whole(1, MOST_WORKERS)]}
    # Helm leaves in a `null` that has no default to remove, and the templates then drop it.
    upstreams = config["properties"]["upstreams"]
    upstream = upstreams["additionalProperties"] = or_null(upstreams["additionalProperties"])
    upstream["properties"]["addresses"] = or_null(upstream["properties"]["addresses"])
    # The Secret gives the token.
    del config["properties"]["admin_token"], config["properties"]["admin_token_file"]
    return config | {"required": listens, "dependencies": {"routes": ["rest_listen"]}}


def _usual_values():
    """The values that most charts take. `--reuse-values` leaves them out, so none is required."""
    path = section(
        ["path"], path=text("/.*"), pathType={"enum": ["Prefix", "Exact", "ImplementationSpecific"]}
    )
    return {
        "nameOverride": SHORT_NAME,
        "fullnameOverride": SHORT_NAME,
        "commonLabels": LABELS,
        "topologySpreadConstraints": list_of(having(topologyKey=TEXT)),
        "priorityClassName": OPTIONAL_NAME,
        "podSecurityContext": OBJECT,
        "securityContext": OBJECT,
        "serviceAccount": section(
            [], create=SWITCH, name=OPTIONAL_NAME, annotations=map_of(TEXT), automount=SWITCH
        ),
        "service": section(
            [],
            type={"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
            port=PORT,
            grpcPort=PORT,
            labels=LABELS,
            annotations=map_of(TEXT),
            loadBalancerSourceRanges=list_of(TEXT),
        ),
        "ingress": section(
            [],
            enabled=SWITCH,
            className=OPTIONAL_NAME,
            annotations=map_of(TEXT),
            hosts=list_of(section([], host=TEXT, paths=list_of(path))),
            tls=list_of(section([], secretName=NAME, hosts=list_of(TEXT))),
            port={"enum": ["rest", "grpc"]},
        ),
    }


def _values():
    return section(
        image=section(
            ["repository", "tag"],
            repository=text(r"([^\s@]*/)?[^\s:@/]+"),
            tag=text(r"\S*"),
            digest=text("(sha256:[0-9a-f]{64})?"),
            pullPolicy={"enum": ["", "Always", "IfNotPresent", "Never"]},
        ),
        imagePullSecrets=list_of(section(name=NAME)),
        config=_config(),
        resources=RESOURCES,
        terminationGracePeriodSeconds=whole(1),
        extraEnv=list_of(section(["name"], name=TEXT, value=TEXT, valueFrom=OBJECT)),
        extraVolumes=list_of(having(name=NAME)),
        extraVolumeMounts=list_of(having(name=NAME, mountPath=TEXT)),
        podLabels=LABELS,
        podAnnotations=map_of(TEXT),
        nodeSelector=LABELS,
        tolerations=list_of(OBJECT),
        affinity=OBJECT,
        replicas=whole(0),
        autoscaling=section(
            enabled=SWITCH, minReplicas=whole(1), maxReplicas=whole(1), cpuUtilization=whole(1)
        ),
        existingSecret=OPTIONAL_NAME,
        networkPolicy=section(["enabled"], enabled=SWITCH, publishedTo=list_of(OBJECT)),
        redis=section(
            enabled=SWITCH, image=IMAGE, maxMemory=text("[1-9][0-9]*(mb|gb)"), resources=RESOURCES
        ),
        memcached=section(
            enabled=SWITCH,
            image=IMAGE,
            nodes={"anyOf": [{"const": 1}, whole(3)]},
            megabytes=whole(64),
            resources=RESOURCES,
        ),
        monitoring=section(enabled=SWITCH, labels=LABELS),
        sidecar=section(
            enabled=SWITCH,
            image=IMAGE,
            modelsClaim=NAME,
            extraArgs=list_of(TEXT),
            resources=RESOURCES,
        ),
        kserve=section(
            ["enabled", "inferenceService", "model", "port"],
            enabled=SWITCH,
            inferenceService=NAME,
            component={"enum": ["", "predictor", "transformer"]},
            model=text(r"[^\s,$]+"),
            port=PORT,
            httpPort=PORT,
        ),
    )


def _conflicts():
    def when(feature, consequence):
        return {"if": at(f"{feature}.enabled", {"const": True}), "then": consequence}

    return [
        when("sidecar", at("kserve.enabled", {"const": False})),
        when("redis", at("config.tiers", {"contains": {"const": "redis"}})),
        when("memcached", at("config.tiers", {"contains": {"const": "memcached"}})),
    ]


def files() -> dict[str, str]:
    values = _values()
    values["properties"] |= _usual_values()
    # For use as the dependency of another chart.
    values["properties"] |= {"global": OBJECT, "enabled": SWITCH}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Generated from deploy/generate by `make manifests`.",
        **values,
        "allOf": _conflicts(),
    }
    return {"chart/values.schema.json": json.dumps(schema, indent=1) + "\n"}
