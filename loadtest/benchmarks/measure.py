"""Fair comparisons: a core for the server and one for the load, and interleaved, repeated runs."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from loadtest.payloads import CONNECTIONS
from loadtest.report import InvalidRun


def split_cores():
    """Pin this process and its children to one core; return a command prefix for another."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise InvalidRun("two cores are needed, one for the server and one for the load")
    os.sched_setaffinity(0, {cores[-1]})
    return ["taskset", "--cpu-list", str(cores[0])]


def cpu_seconds(pid):
    """User and system time of all of a process's threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def expect(what, counted, sent):
    if counted != sent:
        raise InvalidRun(f"{what}: {counted:,.0f}, where {sent:,} were expected")


@dataclass(frozen=True)
class Plan:
    server_prefix: list[str]
    seconds: float
    """Roughly how long one run takes."""
    rounds: int


@dataclass(frozen=True)
class Throughput:
    per_second: float
    cpu_per_call: float

    @property
    def busy(self):
        """The share of its core that the server used. Well under 1, something else held it back."""
        return self.per_second * self.cpu_per_call


def calls_that_fill(seconds, load, at_least):
    """Warm a server up, and return how many calls it answers in about that time.

    Runs are bounded by count because Triton can crash when a client drops calls in flight.
    """
    calls = at_least
    while (took := load(calls)) < seconds / 8:
        calls *= 4
    return max(at_least, round(calls * seconds / took))


def compare(plan, payload, loads):
    """The median throughput of each server. `loads` maps it to a function of calls to seconds."""
    in_flight = CONNECTIONS * payload.streams
    calls = {
        server: calls_that_fill(plan.seconds, load, 2 * in_flight) for server, load in loads.items()
    }
    rates, cpu = ({server: [] for server in loads} for _ in range(2))
    for _ in range(plan.rounds):
        for server, load in loads.items():
            before = cpu_seconds(server.pid)
            rates[server].append(calls[server] / load(calls[server]))
            cpu[server].append((cpu_seconds(server.pid) - before) / calls[server])
    return [Throughput(median(rates[server]), median(cpu[server])) for server in loads]


def timed(action, *arguments):
    """The seconds that a call took, and its result."""
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result
