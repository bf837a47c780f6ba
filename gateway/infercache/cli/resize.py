"""`infercache resize`: changes the local cache's budget in running gateways."""

import click

from infercache.cli.admin_options import with_fleet
from infercache.cli.fleet import Fleet
from infercache.config.units import format_size, parse_size
from infercache.errors import ConfigError
from infercache_protos import admin


@click.command()
@click.argument("size")
@with_fleet
def resize(fleet: Fleet, size: str) -> None:
    """Change the local cache's budget until the next restart.

    SIZE is as in 512MiB, or auto.
    """
    if size.strip().lower() == "auto":
        request = admin.ResizeRequest(auto=True)
    else:
        try:
            request = admin.ResizeRequest(bytes=parse_size(size))
        except ValueError as error:
            raise ConfigError(f"SIZE: {error}, or auto") from None
    fleet.ask("Resize", request, admin.ResizeResponse, _print)


def _print(replies: dict[str, admin.ResizeResponse]) -> None:
    for address, reply in replies.items():
        now = "auto" if reply.auto else format_size(reply.bytes)
        click.echo(f"{address}: resized from {format_size(reply.previous_bytes)} to {now}")
