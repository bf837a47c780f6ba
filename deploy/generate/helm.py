"""Renders the chart."""

import os
from pathlib import Path

import yaml

from loadtest.testbed.install import ROOT, install, run

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
OLDEST_KUBERNETES = "1.30"


def helm(*arguments, kubeconfig=CHART / "no-such-kubeconfig", **options):
    """It sees no cluster but that of `kubeconfig`, and none of the user's settings."""
    env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
    return run(install("helm"), *arguments, env=env, **options)


def render(values: str, release: str = "infercache", chart: Path = CHART) -> list[dict]:
    """Returns the objects that the text of a values file gives."""
    flags = "--kube-version", OLDEST_KUBERNETES, "--values", "-"
    output = helm("template", release, chart, *flags, input=values)
    return list(filter(None, yaml.safe_load_all(output)))


def enabling(*features: str) -> str:
    return yaml.safe_dump({feature: {"enabled": True} for feature in features})
