"""The benchmarks are not run by the suite, so this at least keeps them in step with the source."""

import importlib
import pkgutil

import pytest

import loadtest

MODULES = [
    module.name
    for module in pkgutil.walk_packages(loadtest.__path__, "loadtest.")
    # The converter runs in an environment of its own.
    if not module.name.endswith(("__main__", ".convert"))
]


@pytest.mark.parametrize("name", MODULES)
def test_every_module_imports_and_says_what_it_is(name):
    assert importlib.import_module(name).__doc__
