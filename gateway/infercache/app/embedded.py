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
    """A gateway that is ready, in a thread of its own. It is drained when the block ends.

    A mapping has the keys of the configuration file, and its four ports default to free ones.
    Raises ConfigError if the settings are unfit, or if there is nothing to serve from.
    """
    if not isinstance(settings, Settings):
        draft = Draft()
        draft.values = {**dict.fromkeys(_PORTS, _ANY_PORT), **settings}
        settings = draft.validate()
    if not structlog.is_configured():
        configure_logging(settings.log_level, settings.log_format)
    started: _Started = Future()
    with ThreadPoolExecutor(1, "infercache") as thread:
        running = thread.submit(uvloop.run, _run(settings, started))
        try:
            yield started.result()[0]
        finally:
            started.add_done_callback(_stop)  # an interrupt may come while it is still starting
            running.result()


def _stop(started: _Started) -> None:
    if started.exception() is None:
        gateway, loop = started.result()
        with contextlib.suppress(RuntimeError):  # it has stopped by itself, and its thread says why
            loop.call_soon_threadsafe(gateway.stop)


async def _run(settings: Settings, started: _Started) -> None:
    try:
        gateway = Gateway(settings)
        await gateway.start()
        if not gateway.health.ready:
            problems = "; ".join(filter(None, (each.problem for each in gateway.every_catalog())))
            await gateway.drain()
            raise ConfigError(f"upstreams: none can be reached ({problems})")
    except BaseException as error:
        started.set_exception(error)
        return
    started.set_result((gateway, asyncio.get_running_loop()))
    await gateway.run()
