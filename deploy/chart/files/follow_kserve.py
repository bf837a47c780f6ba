"""Keeps a Service on the stable pods of a KServe InferenceService, as the chart deploys it.

No fixed selector can do this. KServe gives a canary's pods the same `component` label as the stable
ones, and the label that tells them apart changes whenever a canary is promoted.
"""

import signal
import sys
import time
from pathlib import Path

from fill_secret import ACCOUNT, object_api

POLL_SECONDS = 2


def stable_pods(inference_service: dict, component: str = "") -> dict[str, str]:
    """Returns the labels of the pods that take the InferenceService's calls, less any canary's."""
    name, spec = inference_service["metadata"]["name"], inference_service["spec"]
    component = component or ("transformer" if "transformer" in spec else "predictor")
    labels = {"serving.kserve.io/inferenceservice": name, "component": component}
    status = inference_service.get("status", {}).get("components", {}).get(component, {})
    # Only Knative has revisions. This one is the last that was given all of the traffic.
    if revision := status.get("latestRolledoutRevision"):
        return labels | {"serving.knative.dev/revision": revision}
    # Without Knative, each Deployment has an `app` label. A promoted canary's name is in it.
    parts = (name, spec.get(component, {}).get("name"), component)
    return labels | {"app": "isvc." + "-".join(filter(None, parts))}


def follow(service: str, name: str, component: str = "", account: Path = ACCOUNT) -> dict[str, str]:
    """Points the Service at the pods that are stable now, and returns its selector."""
    # Both are made anew, because the kubelet replaces the pod's token before it expires.
    source = object_api("apis/serving.kserve.io/v1beta1", "inferenceservices", name, account)
    target = object_api("api/v1", "services", service, account)
    wanted = stable_pods(source("GET", None), component)
    current = target("GET", None)["spec"].get("selector", {})
    if current != wanted:
        # A merge patch removes the labels that it sets to null.
        target("PATCH", {"spec": {"selector": dict.fromkeys(current) | wanted}})
    return wanted


def main(service: str, name: str, component: str = "") -> None:
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    said = None
    while True:
        try:
            news = f"Service {service} selects {follow(service, name, component)}"
        except OSError as error:
            news = f"cannot follow the InferenceService {name}, so {service} is unchanged: {error}"
        if news != said:
            print(said := news, flush=True)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
