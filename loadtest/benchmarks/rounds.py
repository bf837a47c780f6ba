"""Fair comparisons: a core for the server and one for the load, and rounds taken in turn."""

import os
import shlex
import signal
import subprocess
import sys
from collections import deque
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from loadtest.report import InvalidRun
from loadtest.testbed.process import INFERCACHE, GatewayProcess

OURS, BASELINE = "infercache", "baseline"
"""The names of this checkout's gateway and of the one that it is compared with."""

_MIN_CALLS = 16


def split_cores():
    """Pin this process and its children to one core; return a command prefix for another."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise InvalidRun("two cores are needed, one for the server and one for the load")
    os.sched_setaffinity(0, {cores[-1]})
    return ["taskset", "--cpu-list", str(cores[0])]


class Rounds:
    """Each side's runs, in the order of the rounds. A figure is a field of `load.Run`."""

    def __init__(self, runs):
        self._runs = runs

    def __contains__(self, side):
        return side in self._runs

    def median(self, side, figure="cpu"):
        return median(getattr(run, figure) for run in self._runs[side])

    def micros(self, side, figure="cpu"):
        return f"{self.median(side, figure) * 1e6:,.0f}"

    def rate(self, side):
        return f"{self.median(side, 'rate'):,.0f}"

    def ratios(self, side, other, figure="cpu"):
        pairs = zip(self._runs[side], self._runs[other], strict=True)
        return [getattr(above, figure) / getattr(below, figure) for above, below in pairs]

    def ratio(self, side, other, figure="cpu"):
        """The median of the rounds' own ratios, in which the machine's drift cancels."""
        return median(self.ratios(side, other, figure))


@dataclass(frozen=True)
class Plan:
    """How one run of the benchmarks measures."""

    server_prefix: list[str]
    seconds: float = 1.0
    """Roughly how long one side's turn takes."""
    rounds: int = 5
    baseline: Path | None = None
    """Another `infercache` program to measure in the same rounds."""
    profiler: str | None = None
    """A command to run while our gateway is under load, with `{pid}` for its process."""
    rows: tuple[str, ...] = ()
    """Texts that choose rows of the `clients` section by their labels. With none, all run."""

    def gateway(self, upstream, program=INFERCACHE, rest=False, **config):
        """A gateway on the server's core, which caches every model unless `config` says not."""
        return GatewayProcess(
            *("--upstream", upstream.address),
            config={"models": [{"match": "*"}], **config},
            prefix=self.server_prefix,
            program=program,
            rest=rest,
        )

    def gateways(self, upstream, rest=False, **config):
        """Ours and any baseline before a gRPC upstream, with the same settings."""
        gateway = partial(self.gateway, upstream, rest=rest, **config)
        return self.side_by_side(gateway, "--rest-listen" if rest else "--upstream")

    @contextmanager
    def side_by_side(self, gateway, flag):
        """`gateway(program=...)` running for each of `programs(flag)`, by name."""
        with ExitStack() as running:
            yield {
                name: running.enter_context(gateway(program=program))
                for name, program in self.programs(flag).items()
            }

    def programs(self, flag):
        """Ours and any baseline, by name. A baseline from before `serve` had this flag sits out."""
        if self.baseline is None:
            return {OURS: INFERCACHE}
        if flag in subprocess.check_output([self.baseline, "serve", "--help"], text=True):
            return {OURS: INFERCACHE, BASELINE: self.baseline}
        print(f"The baseline has no {flag}, so it sits this section out.", file=sys.stderr)
        return {OURS: INFERCACHE}

    def take_turns(self, loads, ours):
        """Runs the rounds. `loads` maps each side's name to a function from calls to a `Run`.

        The profiler gets further turns of the side `OURS`, whose server is `ours`.
        """
        calls = {side: self._warm_up(load) for side, load in loads.items()}
        runs = {side: [] for side in loads}
        order = deque(loads)
        for _ in range(self.rounds):
            for side in order:
                runs[side].append(loads[side](calls[side]))
            # So each side is first as often, and as often runs twice in a row with warm caches.
            order.rotate(-1)
        if self.profiler:
            with _profiling(self.profiler, ours.pid):
                loads[OURS](calls[OURS] * self.rounds)
        return Rounds(runs)

    def _warm_up(self, load):
        """Returns how many calls fill a turn."""
        calls = _MIN_CALLS
        while (run := load(calls)).seconds < self.seconds / 8:
            calls *= 4
        return max(_MIN_CALLS, round(run.rate * self.seconds))


@contextmanager
def _profiling(command, pid):
    words = shlex.split(command.replace("{pid}", str(pid)))
    with subprocess.Popen(words, stdout=sys.stderr) as profiler:
        try:
            yield
        finally:
            profiler.send_signal(signal.SIGINT)
