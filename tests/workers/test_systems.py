"""Workers run where memory can be shared. Elsewhere `auto` is one, and a number is refused."""

import ctypes
import errno
import os
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from structlog.testing import capture_logs

from infercache.app import Gateway
from infercache.app.workers import memory
from infercache.capacity.machine import Memory
from infercache.cli.check import check
from infercache.config.loader import load_settings
from infercache.errors import ConfigError
from infercache_backends.shared import arena
from loadtest.testbed.process import free_address


def settings(workers):
    return load_settings({"upstream": [free_address()], "workers": workers}, {})


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(memory, "usable_cpus", lambda: 4)
    monkeypatch.setattr(memory, "read_memory", lambda: Memory(1 << 36, 1 << 36))


def refuse(*_):
    ctypes.set_errno(errno.EPERM)
    return -1


@pytest.fixture(params=["needs Linux", "refuses MADV_REMOVE", "Operation not permitted"])
def cause(request, monkeypatch):
    """Stands in for macOS, gVisor or a seccomp filter, and returns what users must be told."""
    if request.param == "needs Linux":
        monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="darwin"))
    else:
        call = "madvise" if "MADV" in request.param else "memfd_create"
        monkeypatch.setattr(arena._LIBC, call, refuse)
    return request.param


def test_auto_falls_back_to_one_worker_and_says_why(cause):
    with capture_logs() as logs:
        assert memory.count_workers(settings("auto")) == 1
    (warning,) = logs
    assert cause in warning["why"]


def test_a_gateway_and_check_refuse_a_number_in_the_same_words(cause, monkeypatch):
    monkeypatch.setattr("infercache.cli.check.configure_logging", lambda *_: None)
    with pytest.raises(ConfigError, match=f"workers: .*{cause}.*set workers to 1 or auto") as error:
        Gateway(settings("2"))
    checked = CliRunner().invoke(check, ["--upstream", free_address(), "--workers", "2"])
    assert str(checked.exception) == str(error.value)


def test_one_worker_needs_no_shared_memory(cause):
    with capture_logs() as logs:
        assert memory.count_workers(settings("1")) == 1
    assert logs == []


def test_a_python_without_memfd_create_has_workers(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert memory.count_workers(settings("auto")) == 4
    descriptor = arena.shared_file(1)
    assert os.readlink(f"/proc/self/fd/{descriptor}").startswith("/memfd:infercache")
    assert not os.get_inheritable(descriptor)
    os.close(descriptor)
