"""Installed outside the checkout, from a wheel or a git URL, the product runs compiled and hits.

It runs interpreted where it cannot be compiled, and once its source has changed.
"""

import os
import re
import shutil
import sys
import sysconfig
import tomllib

import pytest

from infercache_compiled import BUILD_CACHE, SWITCH
from loadtest.testbed.install import ROOT, InstallError, run, site_packages, uv
from loadtest.testbed.process import GatewayProcess, free_address
from loadtest.testbed.triton import Triton
from tests.support.main_job import MODEL, assert_a_repeat_hits

# With no objects from `make compile` to reuse, the first build takes minutes.
pytestmark = pytest.mark.timeout(900)

# Both orders, because two copies of the `inference` protos clash only when the second one loads.
IMPORT_ORDERS = ["infercache.app, tritonclient.grpc", "tritonclient.grpc, infercache.app"]


COMPILED = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["infercache"]["compiled"]
MODULES = [path.removesuffix(".py").partition("/")[2].replace("/", ".") for path in COMPILED]
CC_WITHOUT_INCLUDES = """#!/bin/sh
exec cc $(printf '%s\\n' "$@" | grep -v ^-I)
"""
LEAF = "backends/infercache_backends/leaf.py"
LEAF_SOURCE = """
from infercache_backends.base import BASE

def answer() -> int:
    return BASE + {}
"""


@pytest.fixture
def venv(tmp_path, monkeypatch):
    """An empty environment, with the test's commands run outside the checkout."""
    # Under a git hook these would point git at the real repository.
    for name in (*run("git", "rev-parse", "--local-env-vars").split(), "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    objects = os.environ.get(BUILD_CACHE) or str(ROOT / "build/objects")
    for name in [name for name in os.environ if name.startswith("INFERCACHE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(BUILD_CACHE, objects)
    monkeypatch.chdir(tmp_path)
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    return tmp_path / "venv"


@pytest.fixture(scope="module")
def triton():
    with Triton([MODEL]) as server:
        yield server


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project that compiles one small module, so that it builds quickly."""
    copy = tmp_path / "checkout"
    for folder in ("backends", "compiling", "gateway", "protos"):
        junk = shutil.ignore_patterns("built", "__pycache__")
        shutil.copytree(ROOT / folder, copy / folder, ignore=junk)
    for file in ("LICENSE", "README.md"):
        shutil.copy(ROOT / file, copy)
    project = (ROOT / "pyproject.toml").read_text()
    project = re.sub(r"(?ms)^compiled = \[.*?^\]", f'compiled = ["{LEAF}"]', project)
    (copy / "pyproject.toml").write_text(project)
    (copy / LEAF).write_text(LEAF_SOURCE.format(1))
    set_base(copy, 10)
    return copy


def set_base(checkout, value):
    """mypyc copies this constant into the leaf, though its own module is not compiled."""
    text = f"from typing import Final\nBASE: Final = {value}\n"
    (checkout / LEAF).with_name("base.py").write_text(text)


def native(venv, modules):
    """Those of `modules` whose code is an extension's, when imported in this order."""
    script = f"""
import importlib
print(*(name for name in {modules} if importlib.import_module(name).__file__.endswith(".so")))
"""
    return run(venv / "bin/python", "-c", script).split()


def last_word_of_version(venv):
    return run(venv / "bin/infercache", "--version").split()[-1]


def reasons_that_serve_gives(venv):
    flags = "--upstream", free_address(), "--log-format", "json"
    with GatewayProcess(*flags, program=venv / "bin/infercache").start(wait=False) as gateway:
        gateway.wait_for(gateway.is_live, "liveness")
        gateway.process.kill()  # a drain would only take time
        return [event["why"] for event in gateway.events() if "interpreted" in event["event"]]


def wheel(folder):
    """Built by way of the source distribution, so that is checked too."""
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    assert built.stem.endswith(sysconfig.get_platform().replace("-", "_"))
    return built


def git_url(folder):
    """A repository holding the working tree, so that uncommitted changes are tested too."""
    run("git", "init", folder)
    git = ("git", "--git-dir", folder / ".git", "--work-tree", ROOT)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, *author, "commit", "--no-verify", "--no-gpg-sign", "--message", "Snapshot")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_hits_compiled_and_tritonclient_fits_beside_it(source, venv, triton, tmp_path):
    uv("pip", "install", "--python", venv, source(tmp_path / "source"))
    assert last_word_of_version(venv) == "compiled"
    assert native(venv, MODULES) == MODULES

    flags = "--upstream", triton.address, "--model", MODEL.name
    with GatewayProcess(*flags, program=venv / "bin/infercache", rest=True) as gateway:
        assert_a_repeat_hits(gateway.address, gateway.rest_address)
        gateway.process.kill()  # a drain would only take time

    printed = run(venv / "bin/infercache", "demo")
    assert "hit" in printed
    assert "grpcurl" in printed

    uv("pip", "install", "--python", venv, "tritonclient[grpc]")
    uv("pip", "check", "--python", venv)
    for modules in IMPORT_ORDERS:
        script = f"import {modules}; print(infercache.app.__file__)"
        assert str(venv) in run(venv / "bin/python", "-c", script)

    # One source that is gone takes every extension out of use.
    (site_packages(venv) / "infercache/demo/stack.py").unlink()
    assert native(venv, MODULES) == []


@pytest.mark.parametrize("lacking", ["compiler", "Python.h"])
def test_without_a_toolchain_it_installs_and_serve_says_so_once(lacking, venv, checkout, tmp_path):
    compiler = tmp_path / "cc"
    if lacking == "Python.h":
        compiler.write_text(CC_WITHOUT_INCLUDES)
        compiler.chmod(0o755)
    uv("build", "--wheel", "--python", venv, checkout, env=os.environ | {"CC": str(compiler)})
    (built,) = (checkout / "dist").glob("*-py3-none-any.whl")
    uv("pip", "install", "--python", venv, built)
    assert last_word_of_version(venv) == "interpreted"
    (why,) = reasons_that_serve_gives(venv)
    assert "C compiler" in why


def test_an_editable_install_never_runs_stale_code(venv, checkout, monkeypatch):
    def leaf():
        script = """
import sys, infercache_backends.leaf as leaf
assert "infercache" not in sys.modules
print(leaf.answer(), leaf.__file__[-2:])
"""
        return run(venv / "bin/python", "-B", "-c", script).strip()

    uv(
        "pip",
        "install",
        "--python",
        venv,
        "--editable",
        checkout,
        "--group",
        f"{checkout}/pyproject.toml:compile",
    )
    assert leaf() == "11 so"
    assert reasons_that_serve_gives(venv) == []
    with monkeypatch.context() as forced:
        forced.setenv(SWITCH, "1")
        assert leaf() == "11 py"
        assert reasons_that_serve_gives(venv) == [f"{SWITCH} is set"]

    set_base(checkout, 200)
    assert leaf() == "201 py"
    set_base(checkout, 10)
    assert leaf() == "11 so"

    (checkout / LEAF).write_text(LEAF_SOURCE.format(22))
    assert leaf() == "32 py"
    assert last_word_of_version(venv) == "interpreted"
    (why,) = reasons_that_serve_gives(venv)
    assert "infercache_backends/leaf.py has changed" in why

    rebuild = venv / "bin/python", "-m", "compiling.build"
    assert "Built" in run(*rebuild, cwd=checkout)
    assert leaf() == "32 so"
    assert run(*rebuild, cwd=checkout) == ""


def test_a_type_error_fails_the_install(venv, checkout):
    (checkout / LEAF).write_text(LEAF_SOURCE.format("'one'"))
    with pytest.raises(InstallError, match=r"leaf\.py:5: error"):
        uv("build", "--wheel", "--python", venv, checkout)


def test_a_warning_fails_our_own_check_but_not_the_install(venv, checkout, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(checkout / "gateway"))
    (checkout / LEAF).write_text(LEAF_SOURCE.format("len([*(each for each in 'ab')])"))
    with pytest.raises(InstallError, match=r"leaf\.py:5: warning"):
        run(sys.executable, "-m", "compiling.check", cwd=checkout)
    assert "leaf.py:5: warning" in uv("build", "--wheel", "--python", venv, checkout)


def test_our_own_check_finds_what_only_linux_has(checkout, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(checkout / "gateway"))
    (checkout / LEAF).write_text("import mmap\n\nADVICE = mmap.MADV_REMOVE\n")
    with pytest.raises(InstallError, match=r"exited 1:\nmypyc, for darwin:\n.*MADV_REMOVE"):
        run(sys.executable, "-m", "compiling.check", cwd=checkout)


def test_an_error_in_the_c_fails_the_install(venv, checkout):
    # The macro leaves Python.h whole, and breaks the C that mypyc writes.
    broken = os.environ | {"CFLAGS": "-O0 -DCPyStatics=0"}
    with pytest.raises(InstallError, match="CPyStatics"):
        uv("build", "--wheel", "--python", venv, checkout, env=broken)
