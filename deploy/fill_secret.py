"""Gives each missing key of a Kubernetes Secret a random value: `fill_secret.py SECRET KEY...`.

It runs as an init container, so that no credential is committed and none has to be made by hand.
"""

import json
import os
import secrets
import ssl
import sys
import urllib.error
import urllib.request
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
ATTEMPTS = 5

Call = Callable[[str, dict | None], dict]


def object_api(group: str, resource: str, name: str, account: Path = ACCOUNT) -> Call:
    """Returns a function that calls the API server about one object of the pod's namespace.

    `group` is the path of the object's API, such as `api/v1`. The chart's follow_kserve.py uses
    this too.
    """
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    host = f"[{host}]" if ":" in host else host
    namespace = (account / "namespace").read_text().strip()
    url = f"https://{host}:{port}/{group}/namespaces/{namespace}/{resource}/{name}"
    headers = {
        "Authorization": f"Bearer {(account / 'token').read_text().strip()}",
        "Content-Type": "application/merge-patch+json",
    }
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=account / "ca.crt")),
    )

    def call(method: str, body: dict | None) -> dict:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers, method=method)
        with opener.open(request, timeout=10) as response:
            return json.load(response)

    return call


def secret_api(name: str, account: Path = ACCOUNT) -> Call:
    """Returns a function that calls the API server about one Secret of the pod's namespace."""
    return object_api("api/v1", "secrets", name, account)


def fill(call: Call, keys: list[str]) -> list[str]:
    """Returns the keys that it filled."""
    for _ in range(ATTEMPTS):
        secret = call("GET", None)
        missing = [key for key in keys if not secret.get("data", {}).get(key)]
        if not missing:
            return []
        # Pods start together. The version lets one of them win, and the others read again.
        patch = {
            "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
            "stringData": {key: secrets.token_hex(32) for key in missing},
        }
        try:
            call("PATCH", patch)
        except urllib.error.HTTPError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise
        else:
            return missing
    raise OSError("something else keeps changing it")


def main(name: str, *keys: str) -> None:
    try:
        filled = fill(secret_api(name), list(keys))
    except OSError as error:
        sys.exit(
            f"cannot fill the Secret {name}: {error}. It must exist, and this pod must reach the "
            "API server with the right to get and patch it; see docs/deployment.md"
        )
    print(f"Secret {name}: filled {', '.join(filled) or 'nothing'}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: fill_secret.py SECRET KEY...")
    main(*sys.argv[1:])
