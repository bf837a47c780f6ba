"""Settings shared by the whole suite."""

import gc
import inspect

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

_UNFIT = {
    "rest": ["grpc_only"],
    "as-it-came": ["grpc_only"],
    "route": ["grpc_only", "kserve_only"],
    "embeddings": ["grpc_only", "kserve_only"],
    "chat": ["grpc_only", "kserve_only"],
}
"""The marks of the scenarios that cannot run over each front end."""


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="refuse to run interpreted")
    parser.addoption("--kills", type=int, default=12, help="workers that the stress test kills")


def pytest_configure(config):
    if config.getoption("--compiled") and (why := activate()):
        raise pytest.UsageError(f"--compiled, but {why}")


def pytest_generate_tests(metafunc):
    """A scenario in a module marked `both_front_ends` runs over gRPC and over REST.

    If it is marked `over_routes` too, it also runs over each API that reaches an HTTP server: an
    opaque route, an embeddings route, a chat route, and REST as it came. And it runs with two
    workers: over the opaque route if it can, and over gRPC. `with_workers` adds only the last.
    """
    is_marked = metafunc.definition.get_closest_marker("both_front_ends")
    if is_marked and inspect.iscoroutinefunction(metafunc.function):
        marks = {mark.name for mark in metafunc.definition.iter_markers()}
        routes = ["route"] * ("over_routes" in marks)
        workers = [f"{name}+workers" for name in ("grpc", *routes)]
        others = ["embeddings", "chat", "as-it-came"] * len(routes)
        metafunc.parametrize(
            "front_end", ["grpc", "rest", *routes, *others, *workers], indirect=True
        )
    elif metafunc.definition.get_closest_marker("with_workers"):
        metafunc.parametrize("front_end", ["grpc", "grpc+workers"], indirect=True)


def pytest_collection_modifyitems(items):
    def is_left_out(item):
        name = item.callspec.params.get("front_end", "") if hasattr(item, "callspec") else ""
        name = name.partition("+")[0]
        is_named = any(name in mark.args for mark in item.iter_markers("not_over"))
        return is_named or any(map(item.get_closest_marker, _UNFIT.get(name, ())))

    items[:] = [item for item in items if not is_left_out(item)]


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module and test


@pytest.fixture(autouse=True)
def front_end(request):
    """Which port a `Harness` sends its inferences to."""
    name, _, workers = getattr(request, "param", "grpc").partition("+")
    if workers:
        request.getfixturevalue("monkeypatch").setattr("tests.support.harness.Harness.workers", 2)
    if request.node.get_closest_marker("one_worker"):
        request.getfixturevalue("monkeypatch").setattr(
            "tests.support.harness.Harness.takes_turns", False
        )
    for switch, value in _switches_for(name).items():
        request.getfixturevalue("monkeypatch").setattr(f"tests.support.{switch}", value)
    return name


def _switches_for(name):
    if name == "grpc":
        return {}
    from tests.support.http_formats import Chat, Embeddings, Opaque  # only after `activate`

    switches = {"harness.Harness.over_rest": True}
    if name == "as-it-came":
        switches["harness.Harness.urls"] = switches["scripted.ScriptedUpstream.urls"] = {}
    elif name != "rest":
        both = ["harness.Harness.over_routes", "scripted.ScriptedUpstream.over_http"]
        written = {"route": Opaque, "embeddings": Embeddings, "chat": Chat}[name]
        switches |= dict.fromkeys(both, written())
    return switches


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
