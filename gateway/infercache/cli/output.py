"""Prints everything that the commands say: lines, tables, JSON, YAML and progress bars.

Model names, versions, header names and error texts come from servers and callers. They all pass
through this module, so that none can send the terminal an escape code or start a line of its own.
"""

import json
from collections.abc import Iterable, Sequence

import click
import yaml
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Column, Table

from infercache.telemetry.printable import printable

_UNWRAPPED = 10_000


def say(*lines: str, err: bool = False) -> None:
    """Prints each argument as exactly one line; with no arguments, prints an empty line."""
    click.echo(as_lines(lines), err=err)


def as_lines(lines: Iterable[str]) -> str:
    """Joins texts into a message with exactly one line for each, as for an error."""
    return "\n".join(map(printable, lines))


def print_json(value: object) -> None:
    """Prints JSON in plain ASCII. JSON's own escapes keep the names exact for a program."""
    click.echo(json.dumps(value, indent=2))


class _OneLineDumper(yaml.SafeDumper):
    """Writes a string with a line break in double quotes, where YAML spells the break out."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def print_yaml(value: object) -> None:
    """Prints YAML in plain ASCII, with each string on one line."""
    click.echo(yaml.dump(value, Dumper=_OneLineDumper, sort_keys=False, width=_UNWRAPPED), nl=False)


def ratio(part: int, whole: int) -> str:
    """Formats a share as a percentage, or as a dash if there is nothing to share."""
    return f"{part / whole:.1%}" if whole else "-"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table whose cells are never cut. In a pipe each row is one line, for grep."""
    columns = (Column(printable(name), overflow="fold") for name in headings)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    console = _console()
    if not console.is_terminal:
        console.width = _UNWRAPPED
    with console.capture() as rendered:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in rendered.get().splitlines()))


class ProgressBars(Progress):
    """Progress bars on standard error. They are drawn only on a terminal, and vanish at the end."""

    def __init__(self) -> None:
        console = _console(stderr=True)
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )

    def add_bar(self, label: str, total: int | None = None) -> TaskID:
        return self.add_task(printable(label), total=total)

    def say(self, line: str) -> None:
        """Prints one line above the bars."""
        self.console.print(printable(line), soft_wrap=True)


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
