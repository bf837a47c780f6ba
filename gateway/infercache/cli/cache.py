"""`infercache explain` and `resize`: look into the cache, or change its size."""

import click

from infercache.cli.admin_options import with_call, with_fleet
from infercache.cli.fleet import Fleet
from infercache.cli.output import print_table, say
from infercache.config.units import format_size, parse_size
from infercache.errors import ConfigError
from infercache_protos import admin


@click.command()
@with_fleet
@with_call
def explain(fleet: Fleet, call: admin.ClientCall) -> None:
    """Say whether a request would hit, and if not, why.

    FILE holds one request, in any form that `warm` reads; - is standard input.
    No model is called, and nothing changes.
    """
    fleet.ask("Explain", admin.ExplainRequest(call=call), admin.ExplainResponse, _print_verdicts)


def _print_verdicts(replies: dict[str, admin.ExplainResponse]) -> None:
    for address, reply in replies.items():
        notes = [reply.reason] if reply.reason else []
        if reply.tier:
            notes.append(f"in {reply.tier}, {reply.age_seconds}s old")
        verdict = f"{reply.status} ({'; '.join(notes)})" if notes else reply.status
        say(f"{address}: {verdict}: {reply.explanation}", "")
        if reply.key:
            parts = ([part.name, part.value or "-"] for part in reply.key_parts)
            print_table(["key", reply.key], parts)
            say()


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
    fleet.tell("Resize", request, admin.ResizeResponse, _resized)


def _resized(reply: admin.ResizeResponse) -> str:
    """Describes what a gateway's resize did."""
    now = "auto" if reply.auto else format_size(reply.bytes)
    return f"resized from {format_size(reply.previous_bytes)} to {now}"
