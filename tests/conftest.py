"""Settings shared by the whole suite."""

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadScopeScheduling

from infercache_compiled import activate

# The same examples on every run and machine, and no verdict that depends on the machine's load.
settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="refuse to run interpreted")


def pytest_configure(config):
    if config.getoption("--compiled") and (why := activate()):
        raise pytest.UsageError(f"--compiled, but {why}")


def pytest_report_header():
    return (
        f"infercache: interpreted, because {why}" if (why := activate()) else "infercache: compiled"
    )


class ByFolder(LoadScopeScheduling):
    """A folder's tests share servers, so they all go to one worker."""

    def _split_scope(self, nodeid):
        return "/".join(nodeid.partition("::")[0].split("/")[:2])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return ByFolder(config, log)
