"""Reads the files in deploy/lock, which fix the versions that the image's build installs."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.generate.helm import DEPLOY

LOCKS = DEPLOY / "lock"


def lines_of(lock):
    """Returns one line for each package, with its hashes and without comments."""
    lines = (LOCKS / lock).read_text().replace("\\\n", " ").splitlines()
    return [line for line in lines if not line.lstrip().startswith("#")]


def versions_in(lock, python="3.12"):
    """Returns the version of each package that the lock installs for this Python on Linux."""
    platform = {"sys_platform": "linux", "python_version": python, "python_full_version": python}
    pins = [Requirement(line.partition("--hash")[0]) for line in lines_of(lock)]
    return {
        canonicalize_name(pin.name): str(pin.specifier).removeprefix("==")
        for pin in pins
        if pin.marker is None or pin.marker.evaluate(platform)
    }
