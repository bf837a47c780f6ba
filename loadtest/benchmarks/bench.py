"""Measures the gateway beside Triton's own cache, nginx and HAProxy. Exits 1 on a missed target."""

from pathlib import Path

import click

from loadtest.benchmarks import (
    hits,
    http_hop,
    misses,
    resident,
    routes,
    rows_cost,
    stalls,
    targets,
    tiers,
    workers,
)
from loadtest.benchmarks.build import gateway_at
from loadtest.benchmarks.clients import table
from loadtest.benchmarks.clients.rows import matching
from loadtest.benchmarks.rounds import Plan, split_cores
from loadtest.payloads import FEATURES, PAYLOADS
from loadtest.report import exit_on_missed
from loadtest.testbed.install import InstallError

_CHOICES = {FEATURES.name: FEATURES, **PAYLOADS}
SECTIONS = {
    "clients": (table.cost, []),
    "hits": (hits.cost, PAYLOADS),
    "http": (hits.cost_over_http, hits.HTTP_FORMS),
    "routes": (routes.cost, PAYLOADS),
    "latency": (hits.latency, PAYLOADS),
    "misses": (misses.misses, ["embedding"]),
    "relayed": (misses.relayed, ["embedding"]),
    "http-hop": (http_hop.cost, ["embedding"]),
    "tiers": (tiers.cost, PAYLOADS),
    "rows": (rows_cost.cost, rows_cost.INPUTS),
    "overhead": (resident.overhead, ["string"]),
    "shifts": (resident.shifts, ["string"]),
    "stalls": (stalls.longest, ["string"]),
    "workers": (workers.scaling, ["string", "embedding"]),
    "workers-memory": (workers.memory, ["string"]),
}
"""What prints each section's tables and returns its ratios, and its usual payloads."""


def run_section(name, plan, payloads=()):
    """Prints a section, and returns the targets that it missed."""
    measure, usual = SECTIONS[name]
    chosen = [payload for payload in _CHOICES.values() if payload.name in (payloads or usual)]
    return targets.missed(name, measure(plan, chosen))


def sections_option(choices):
    return click.option(
        "--section",
        "sections",
        type=click.Choice(list(choices)),
        multiple=True,
        default=list(choices),
        help="Repeat it for several. All by default.",
    )


def _program(_context, _option, value):
    if value is None:
        return None
    if Path(value).is_file():
        return Path(value).absolute()
    try:
        return gateway_at(value)
    except InstallError as error:
        raise click.BadParameter(f"not a program, nor a revision that installs: {error}") from None


def _rows(_context, _option, texts):
    try:
        matching(texts)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return texts


@click.command(help=__doc__, context_settings={"show_default": True})
@sections_option(SECTIONS)
@click.option(
    "--payload",
    "payloads",
    type=click.Choice(list(_CHOICES)),
    multiple=True,
    help="Repeat it for several. By default, each section's usual ones.",
)
@click.option(
    "--row",
    "rows",
    metavar="TEXT",
    multiple=True,
    callback=_rows,
    help="Run only the row of `clients` with this label, or else those whose labels contain it. "
    "Repeat it for several.",
)
@click.option("--seconds", type=click.FloatRange(0.05), default=Plan.seconds, help="Of one turn.")
@click.option("--rounds", type=click.IntRange(1), default=Plan.rounds, help="Turns for each side.")
@click.option(
    "--baseline",
    metavar="REV_OR_PATH",
    callback=_program,
    help="A git revision or an `infercache` program, to compare hits, misses and relayed calls.",
)
@click.option(
    "--profile",
    "profiler",
    metavar="COMMAND",
    help="Run after the rounds, with the gateway under the same load, until SIGINT. "
    "{pid} stands for the gateway's process.",
)
def main(sections, payloads, **options):
    plan = Plan(split_cores(), **options)
    if plan.rows:
        sections = ["clients"]
    exit_on_missed([target for name in sections for target in run_section(name, plan, payloads)])


if __name__ == "__main__":
    main()
