"""Runs a gateway beside a program's own code, such as its tests."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import structlog
import uvloop

from infercache.app.gateway import Gateway
from infercache.config.draft import Draft
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.telemetry.logs import configure_logging

_ANY_PORT = "127.0.0.1:0"
_PORTS = ("listen", "rest_listen", "http_listen", "admin_listen")
_Started = Future[tuple[Gateway, asyncio.AbstractEventLoop]]


@contextlib.contextmanager
def start_gateway(settings: Settings | Mapping[str, Any]) -> Iterator[Gateway]:
    """Runs a gateway in a thread of its own, yields it once ready, and drains it at the end.

    A mapping has the keys of the configuration file, and its four ports default to free ones.
    Raises ConfigError if the settings are unfit, or if there is nothing to serve from.
    """
    if not isinstance(settings, Settings):
        draft = Draft()
        draft.values = {**dict.fromkeys(_PORTS, _ANY_PORT), **settings}
        settings = draft.validate()
    if not structlog.is_configured():
        configure_logging(settings.log_level, settings.log_format, settings.access_log)
    started: _Started = Future()
    with ThreadPoolExecutor(1, "infercache") as thread:
        running = thread.submit(uvloop.run, _run(settings, started))
        try:
            yield started.result()[0]
        finally:
            started.add_done_callback(_stop)  # an interrupt may come while it is still starting
            running.result()


def _stop(started: _Started) -> None:
    """Stops the gateway from another thread, if it did start."""
    if started.exception() is None:
        gateway, loop = started.result()
        with contextlib.suppress(RuntimeError):  # it has stopped by itself, and its thread says why
            loop.call_soon_threadsafe(gateway.stop)


async def _run(settings: Settings, started: _Started) -> None:
    """Starts a gateway, reports the result through `started`, and serves until it is stopped."""
    try:
        gateway = Gateway(settings)
        await gateway.start()
        if not gateway.runtime.health.ready:
            catalogs = gateway.upstreams.every_catalog()
            problems = "; ".join(filter(None, (each.problem for each in catalogs)))
            await gateway.drain()
            raise ConfigError(f"upstreams: none can be reached ({problems})")
    except BaseException as error:
        started.set_exception(error)
        return
    started.set_result((gateway, asyncio.get_running_loop()))
    await gateway.run()
