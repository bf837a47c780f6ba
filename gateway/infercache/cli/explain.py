"""`infercache explain`: whether a request would hit, and what its key is made of."""

import click

from infercache.cli.admin_options import with_call, with_fleet
from infercache.cli.fleet import Fleet
from infercache.cli.tables import print_table
from infercache_protos import admin


@click.command()
@with_call
@with_fleet
def explain(fleet: Fleet, call: admin.ClientCall) -> None:
    """Say whether a request would hit, and if not, why.

    FILE is a ModelInferRequest in JSON, as for grpcurl, or - for standard input. No model is
    called, and nothing changes.
    """
    fleet.ask("Explain", admin.ExplainRequest(call=call), admin.ExplainResponse, _print)


def _print(replies: dict[str, admin.ExplainResponse]) -> None:
    for address, reply in replies.items():
        notes = [reply.reason] if reply.reason else []
        if reply.tier:
            notes.append(f"in {reply.tier}, {reply.age_seconds}s old")
        verdict = f"{reply.status} ({'; '.join(notes)})" if notes else reply.status
        click.echo(f"{address}: {verdict}: {reply.explanation}\n")
        if reply.key:
            parts = ([part.name, part.value or "-"] for part in reply.key_parts)
            print_table(["key", reply.key], parts)
            click.echo()
