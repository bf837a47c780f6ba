"""Counts the tokens that llama.cpp computes for three pinned prompts among unrelated traffic.

Exits 1 if keep-warm reuses under 90% of their prefix tokens, if they stay cached without the
gateway's help, or if the burst evicts none.
"""

import click

from loadtest.llama.engine import SLOTS
from loadtest.llama.fleet import REPLICAS, cold_fleet
from loadtest.llama.prompts import Prompts
from loadtest.report import exit_on_missed, print_table
from loadtest.testbed.install import InstallError

TARGET = 0.9
MOST_WITHOUT_HELP = 0.5
BURST = 3 * SLOTS * REPLICAS
PLAIN, KEEP_WARM, IN_BURST = "plain", "affinity and keep-warm", "the same, in a burst"
MODES = {
    PLAIN: {"affinity": False, "refreshes_per_second": 0},
    "affinity": {"refreshes_per_second": 0},
    # Three pins leave five slots, and the last refresh waits for two others. The budget is
    # ample, or the result would depend on how fast the machine sends calls.
    KEEP_WARM: {"refresh_after_requests": 3, "refreshes_per_second": 100},
}


def measure(mode, seed, uses):
    """Yields for each phase its name, its tally, and the tokens computed to warm up for it."""
    prompts = Prompts(seed)
    with cold_fleet(prompts.pins, MODES[mode]) as fleet:
        fleet.send_in_turn(prompts.pinned())
        if mode == KEEP_WARM:
            fleet.wait_for_refreshes(REPLICAS * len(prompts.pins))
        warm_up = fleet.tally()
        fleet.send_in_turn(prompts.mixed(uses))
        yield mode, fleet.tally(), warm_up.computed
        if mode == KEEP_WARM:
            fleet.send_at_once(prompts.unrelated(BURST) + prompts.pinned())
            yield IN_BURST, fleet.tally(), 0


def missed_targets(tallies):
    if (share := tallies[KEEP_WARM].reused_share) < TARGET:
        yield f"keep-warm reused {share:.1%} of the pinned prefix tokens, under {TARGET:.0%}"
    if (share := tallies[PLAIN].reused_share) > MOST_WITHOUT_HELP:
        yield f"the traffic evicts too little: {share:.1%} were reused without help"
    if not tallies[IN_BURST].prefixes_computed:
        yield "the burst evicted no pinned prefix"


@click.command(help=__doc__)
@click.option("--uses", type=click.IntRange(1), default=10, help="Calls for each pinned prompt.")
@click.option("--seed", type=int, default=0, help="Of the prompts and their order.")
def main(uses, seed):
    try:
        phases = [phase for mode in MODES for phase in measure(mode, seed, uses)]
    except InstallError as error:
        raise click.ClickException(str(error)) from None
    header = ["gateway", "calls", "refreshes", "pinned tokens reused", "prefixes computed again"]
    header += ["tokens computed", "of those, by refreshes", "tokens with the warm-up"]
    rows = [
        [
            *(name, tally.calls, tally.refreshes, f"{tally.reused_share:.1%}"),
            *(tally.prefixes_computed, f"{tally.computed:,}", f"{tally.computed_by_refreshes:,}"),
            f"{tally.computed + warm_up:,}" if warm_up else "",
        ]
        for name, tally, warm_up in phases
    ]
    print_table("Prompt prefixes in llama.cpp", header, rows)
    exit_on_missed(list(missed_targets({name: tally for name, tally, _ in phases})))


if __name__ == "__main__":
    main()
