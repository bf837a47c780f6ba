"""The image's lock agrees with pyproject.toml. `make lock` mends a failure here."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from loadtest.testbed.install import ROOT
from tests.deploy.locks import LOCKS, lines_of, versions_in

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
NEEDED = {
    "runtime.txt": [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["similar"]],
    "build.txt": PYPROJECT["build-system"]["requires"],
}


@pytest.mark.parametrize("lock", NEEDED)
def test_each_dependency_is_locked_to_a_version_that_the_project_allows(lock):
    locked = versions_in(lock)
    for needed in map(Requirement, NEEDED[lock]):
        version = locked.get(canonicalize_name(needed.name))
        assert version and needed.specifier.contains(version, prereleases=True), needed


def test_the_lock_keeps_no_dependency_that_the_project_has_dropped():
    text = (LOCKS / "runtime.txt").read_text().replace("\\\n", " ")
    direct = re.findall(r"(?m)^([\w-]+)==.*\n *# via .*\(pyproject\.toml\)", text)
    assert set(direct) == {canonicalize_name(Requirement(r).name) for r in NEEDED["runtime.txt"]}


def test_the_modules_are_compiled_for_the_libraries_that_they_run_with():
    """mypy and the gateway both depend on librt, whose C interface the compiled modules call."""
    build, runtime = versions_in("build.txt"), versions_in("runtime.txt")
    assert build["librt"] == runtime["librt"]


@pytest.mark.parametrize("lock", NEEDED)
def test_a_lock_holds_versions_and_hashes_and_names_no_index_or_path(lock):
    for line in lines_of(lock):
        assert re.fullmatch(r"[\w-]+==\S+( ; .+?)?( +--hash=sha256:[0-9a-f]{64})+", line)
    assert "/" not in (LOCKS / lock).read_text()
