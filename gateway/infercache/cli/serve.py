"""`infercache serve`: runs the gateway until it is told to stop."""

from typing import Any

import click
import uvloop

from infercache.cli.options import gateway_options, settings_from
from infercache.cli.signals import on_stop_signal
from infercache.cli.tuning import tune_process
from infercache.config.settings import Settings
from infercache.telemetry.logs import configure_logging


@click.command()
@gateway_options
def serve(**flags: Any) -> None:
    """Run the gateway in front of a model server.

    Flags win over INFERCACHE_* environment variables, which win over the file.
    """
    settings = settings_from(flags)
    configure_logging(settings.log_level, settings.log_format)
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    from infercache.app import Gateway

    gateway = Gateway(settings)
    on_stop_signal(gateway.stop)
    await gateway.start()
    tune_process()
    await gateway.run()
