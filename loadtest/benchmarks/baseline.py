"""Reports this checkout's CPU for a call over that of another version of the gateway."""

from loadtest.benchmarks.rounds import BASELINE, OURS
from loadtest.report import print_table


def print_comparison(title, measured):
    """`measured` maps each payload to its `Rounds`. Prints nothing if no baseline took part."""
    if not any(BASELINE in rounds for rounds in measured.values()):
        return
    rows = []
    for payload, rounds in measured.items():
        ratios = rounds.ratios(OURS, BASELINE)
        cpu = [f"{rounds.median(side) * 1e6:,.1f}" for side in (BASELINE, OURS)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        rows.append([payload.label, *cpu, f"{rounds.ratio(OURS, BASELINE):.2f}", spread])
    header = ["request", "baseline, CPU µs", "infercache, CPU µs", "infercache ÷ baseline"]
    print_table(f"{title} beside the baseline", [*header, "by round"], rows)
