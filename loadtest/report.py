"""How benchmarks report: checked counts and times, Markdown tables, and an exit status."""

import sys
import time


class InvalidRun(SystemExit):
    """The run did not measure what it claims to, so it has no figures."""

    def __init__(self, why):
        super().__init__(f"invalid run: {why}")


def expect(what, counted, sent):
    if counted != sent:
        raise InvalidRun(f"{what}: {counted:,.0f}, where {sent:,} were expected")


def timed(action, *arguments):
    """The seconds that a call took, and its result."""
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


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
