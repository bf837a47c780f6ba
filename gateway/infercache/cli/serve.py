"""`infercache serve`: runs the gateway until it is told to stop."""

import asyncio
import os
import signal
from typing import Any

import click
import uvloop

from infercache.app.tuning import allow_descriptors, tune_process
from infercache.cli.options import gateway_options
from infercache.cli.reload import Reloader
from infercache.cli.signals import on_stop_signal
from infercache.telemetry.logs import configure_logging, log
from infercache.telemetry.version import VERSION
from infercache_compiled import activate


@click.command()
@gateway_options
def serve(**flags: Any) -> None:
    """Run the gateway in front of a model server.

    Flags win over INFERCACHE_* environment variables, which win over the file.
    Rules, routes and upstreams are reloaded when the file changes, and on SIGHUP.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is a loop to handle it
    reloader = Reloader(flags, os.environ)
    settings = reloader.settings
    configure_logging(settings.log_level, settings.log_format, settings.access_log)
    log.info("starting", version=VERSION)
    if why := activate():
        log.warning("running interpreted, which is slower", why=why)
    uvloop.run(_serve(reloader))


async def _serve(reloader: Reloader) -> None:
    from infercache.app import Gateway

    gateway = Gateway(reloader.settings)
    reloader.on_failure = gateway.runtime.reload_status.note_failure
    on_stop_signal(gateway.stop)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.ask)
    await gateway.start()
    allow_descriptors(reloader.settings.limits.connections * len(gateway.data.listeners))
    tune_process()
    reloading = asyncio.create_task(reloader.run(gateway.reload))
    try:
        await gateway.run()
    finally:
        reloading.cancel()
