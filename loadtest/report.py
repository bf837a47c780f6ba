"""How benchmarks report: Markdown tables on stdout, and an exit status that tells a miss."""

import sys


class InvalidRun(SystemExit):
    """The run did not measure what it claims to, so it has no figures."""

    def __init__(self, why):
        super().__init__(f"invalid run: {why}")


def print_table(title, header, rows):
    print(f"### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def exit_on_missed(missed):
    """End the program: with status 1 and a line for each, if any target was missed."""
    for target in missed:
        print(f"missed: {target}", file=sys.stderr)
    sys.exit(1 if missed else 0)
