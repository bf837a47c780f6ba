"""How the commands print a table."""

from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.table import Column, Table

_UNWRAPPED = 10_000


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Cells are never cut or read as markup. In a pipe each row is one line, for grep."""
    table = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    with console.capture() as rendered:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in rendered.get().splitlines()))
