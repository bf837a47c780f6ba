"""What has been released for import keeps its path, its signature and its use."""

import asyncio
import dataclasses
import importlib
import inspect
import re
import subprocess
import sys

import pytest

import infercache
from infercache.app import Gateway, ModelReport
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from loadtest.testbed.process import free_address, http_ok
from tests.support.harness import AsyncClient, FakeClock, Harness
from tests.support.scripted import ScriptedUpstream

RELEASED = ["infercache.Gateway", "infercache.Settings", "infercache.ConfigError"]


def settings_for(address, **settings):
    ports = dict.fromkeys(("listen", "http_listen", "admin_listen"), "127.0.0.1:0")
    upstreams = {"default": {"addresses": [address]}}
    defaults = {"upstreams": upstreams, "models": [{"match": "m"}], "drain": {"delay": 0}}
    return Settings.model_validate(ports | defaults | settings)


@pytest.fixture
async def upstream():
    async with ScriptedUpstream(["m", "n"]) as server:
        yield server


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_name_is_at_its_path_and_is_listed(path):
    module, _, name = path.rpartition(".")
    assert inspect.isclass(getattr(importlib.import_module(module), name))
    assert path in re.findall(r"infercache[.\w]+\w", infercache.__doc__)


def test_importing_the_package_imports_nothing_else():
    script = "import sys; had = set(sys.modules); import infercache; print(*set(sys.modules) - had)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = {name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names}
    assert ours == {"infercache", "infercache_compiled"}


@pytest.mark.parametrize(
    ("function", "names", "required", "is_async"),
    [
        (Gateway.__init__, "settings clock resolver", 1, False),
        (Gateway.check, "", 0, True),
        (Gateway.start, "", 0, True),
        (Gateway.run, "", 0, True),
        (Gateway.stop, "", 0, False),
        (Gateway.drain, "", 0, True),
        (Gateway.poll, "upstream", 1, True),
        (Gateway.reload, "settings", 1, False),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_a_released_call_still_binds(function, names, required, is_async):
    signature, names = inspect.signature(function), ["self", *names.split()]
    assert list(signature.bind(*names).arguments) == names
    signature.bind(**dict.fromkeys(names))
    signature.bind(*names[: required + 1])
    assert inspect.iscoroutinefunction(function) == is_async


async def test_check_reports_on_each_model(upstream):
    cached, other = await Gateway(settings_for(upstream.address)).check()
    fields = ["name", "upstream", "versions", "cached", "reason", "explanation", "refused"]
    assert [field.name for field in dataclasses.fields(ModelReport)][:7] == fields
    assert cached == ModelReport("m", "default", ("1",), True, "", cached.explanation, False)
    assert (other.name, other.cached, other.reason) == ("n", False, "not-enabled")
    assert "no rule caches it" in other.explanation


async def test_check_raises_a_config_error_for_an_upstream_that_is_down():
    with pytest.raises(ConfigError, match="cannot reach it"):
        await Gateway(settings_for(free_address())).check()


async def test_a_gateway_starts_serves_reloads_and_stops(upstream):
    async def resolver(host):
        return {"models.test": [upstream.host]}[host]

    address, clock = f"models.test:{upstream.port}", FakeClock()
    gateway = Gateway(settings_for(address), clock, resolver)
    await gateway.start()
    running = asyncio.create_task(gateway.run())
    ready = f"http://{gateway.http_address}/readyz"
    try:
        assert await asyncio.to_thread(http_ok, ready)
        async with AsyncClient(gateway.admin_address) as admin:
            assert (await admin.call("/infercache.admin.v1.Admin/Stats")).body
        async with AsyncClient(gateway.address) as client:
            assert (await client.infer()).status == "miss"
            clock.advance(7)
            assert (await client.infer()).trailers["infercache-age"] == "7"
            gateway.reload(settings_for(address, models=[{"match": "n"}]))
            assert (await client.infer()).status == "bypass"
    finally:
        gateway.stop()
        await running
    assert not await asyncio.to_thread(http_ok, ready)


async def test_the_released_listener_is_the_one_that_serves(upstream):
    async with Harness(upstream, listener="grpcio") as harness:
        assert [(await harness.infer()).status for _ in range(2)] == ["miss", "hit"]
