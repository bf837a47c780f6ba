"""`infercache purge`: retires stored answers."""

import click

from infercache.cli.admin_options import utf8_text, with_fleet
from infercache.cli.fleet import Fleet
from infercache_protos import admin


@click.command()
@click.argument("model", type=utf8_text, required=False)
@click.option("--all", "everything", is_flag=True, help="Purge every model.")
@with_fleet
def purge(fleet: Fleet, model: str | None, everything: bool) -> None:
    """Retire a model's answers, and those of the ensembles that hold it."""
    if bool(model) == everything:
        raise click.UsageError("give either a MODEL or --all")
    request = admin.PurgeRequest(model=model) if model else admin.PurgeRequest(all=True)
    fleet.ask("Purge", request, admin.PurgeResponse, _print)


def _print(replies: dict[str, admin.PurgeResponse]) -> None:
    for address, reply in replies.items():
        click.echo(f"{address}: purged {', '.join(reply.models) or 'nothing: it has no models'}")
