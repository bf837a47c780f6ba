"""Installed outside the checkout, from a wheel or a git URL, the product runs."""

import sys

import pytest

from loadtest.testbed.install import ROOT, run, uv
from loadtest.testbed.process import environment_without_settings

# Both orders, because two copies of the `inference` protos clash only when the second one loads.
IMPORT_ORDERS = ["infercache.app, tritonclient.grpc", "tritonclient.grpc, infercache.app"]


def wheel(folder):
    """Built by way of the source distribution, so that is checked too."""
    uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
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
def test_the_demo_runs_and_tritonclient_installs_beside_it(source, tmp_path, monkeypatch):
    # Under a git hook these would point the commands above at the real repository.
    for name in (*run("git", "rev-parse", "--local-env-vars").split(), "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    outside = {"cwd": tmp_path, "env": environment_without_settings()}
    venv = tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv, **outside)
    uv("pip", "install", "--python", venv, source(tmp_path / "source"), **outside)

    printed = run(venv / "bin/infercache", "demo", **outside)
    assert "hit" in printed
    assert "grpcurl" in printed

    uv("pip", "install", "--python", venv, "tritonclient[grpc]", **outside)
    uv("pip", "check", "--python", venv, **outside)
    for modules in IMPORT_ORDERS:
        script = f"import {modules}; print(infercache.app.__file__)"
        assert str(venv) in run(venv / "bin/python", "-c", script, **outside)
