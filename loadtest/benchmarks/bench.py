"""Measures the gateway beside Triton's own cache and plain servers. Exits 1 on a missed target."""

import click

from loadtest.benchmarks import hits, misses, tiers
from loadtest.benchmarks.measure import Plan, split_cores
from loadtest.payloads import PAYLOADS
from loadtest.report import exit_on_missed

SECTIONS = {
    "hits": hits.throughput,
    "latency": hits.latency,
    "misses": misses.throughput,
    "tiers": tiers.throughput,
}


def some_of(flag, choices):
    return click.option(
        flag,
        f"{flag[2:]}s",
        type=click.Choice(list(choices)),
        multiple=True,
        default=list(choices),
        help="Repeat it for several. All by default.",
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@some_of("--section", SECTIONS)
@some_of("--payload", PAYLOADS)
@click.option("--seconds", type=click.FloatRange(0.05), default=1.2, help="Length of one run.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Runs to take the median of.")
def main(sections, payloads, seconds, rounds):
    plan = Plan(split_cores(), seconds, rounds)
    chosen = [payload for name, payload in PAYLOADS.items() if name in payloads]
    exit_on_missed([target for name in sections for target in SECTIONS[name](plan, chosen)])


if __name__ == "__main__":
    main()
