"""The longest that a caller waits while a gateway fills, is scraped and is purged."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from loadtest.benchmarks import proofs
from loadtest.benchmarks.build import gateway_at
from loadtest.benchmarks.rounds import OURS
from loadtest.benchmarks.servers import FixedUpstream
from loadtest.payloads import PAYLOADS, REPLY_FLOATS
from loadtest.report import InvalidRun, print_table
from loadtest.testbed.install import ROOT
from loadtest.testbed.process import GatewayProcess, run_infercache, wait_until

RELEASE = "e6d3665"
ENTRIES = 1_000_000
PAYLOAD = PAYLOADS["string"]
_BATCHES = 20
_CONFIG = {"models": [{"match": "*", "ttl": "1h"}], "caches": {"local": {"size": "1GiB"}}}

_SKIP_THE_WAIT = """
import signal, sys

def end_the_wait(*_):
    sys.modules["infercache.cli.tuning"].TICKS_BETWEEN_THAWS = 0

signal.signal(signal.SIGUSR1, end_the_wait)
"""
"""The release collects all garbage every ten minutes while it grows. SIGUSR1 makes that due."""


@contextmanager
def _probe(gateway):
    """Yields a function that gives the longest call since it was last called."""
    command = [sys.executable, "-m", "loadtest.benchmarks.probe", gateway.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as probe:

        def longest():
            print(file=probe.stdin, flush=True)
            if not (line := probe.stdout.readline()):
                raise InvalidRun("a call of the probe failed")
            return float(line)

        longest()  # the first call connects
        yield longest


def _entries(gateway):
    time.sleep(0.1)
    return gateway.metrics().total("nv_cache_num_entries")


def _longest_calls(gateway, upstream, entries, when_full=lambda: None):
    """While it fills, while it is full and scraped, and while it is purged."""
    with gateway, _probe(gateway) as longest:
        for _ in range(_BATCHES):
            proofs.forwarded(gateway, upstream, PAYLOAD, entries // _BATCHES)
        filling = longest()
        when_full()
        if min(_entries(gateway) for _ in range(20)) < entries // _BATCHES * _BATCHES:
            raise InvalidRun("the gateway does not hold every answer")
        full = longest()
        if (purge := run_infercache("purge", "--all", "--admin", gateway.admin_address)).returncode:
            raise InvalidRun(f"the purge failed: {purge.stdout}")
        # Only the probe's own answer remains.
        wait_until(lambda: _entries(gateway) <= 1, "the sweep", timeout=300)
        return filling, full, longest()


def longest(plan, _payloads):
    entries = round(ENTRIES * min(1, plan.seconds))
    with (
        FixedUpstream(PAYLOAD.name, 4 * REPLY_FLOATS) as upstream,
        tempfile.TemporaryDirectory() as folder,
    ):
        ours = _longest_calls(plan.gateway(upstream, **_CONFIG), upstream, entries)
        Path(folder, "sitecustomize.py").write_text(_SKIP_THE_WAIT)
        release = GatewayProcess(
            *("--upstream", upstream.address),
            config=_CONFIG,
            prefix=plan.server_prefix,
            env={"PYTHONPATH": folder},
            program=gateway_at(RELEASE),
        )
        theirs = _longest_calls(
            release, upstream, entries, lambda: os.kill(release.pid, signal.SIGUSR1)
        )
    ratio = max(theirs) / max(ours)
    rows = [
        [name, *(f"{seconds * 1e3:,.1f}" for seconds in calls), f"{max(theirs) / max(calls):.0f}"]
        for name, calls in ((RELEASE, theirs), (OURS, ours))
    ]
    header = ["gateway", "filling", "full and scraped", "purging", f"{RELEASE}'s longest ÷ its"]
    print_table(f"Longest call with {entries:,} entries, ms", header, rows)
    return {PAYLOAD.name: ratio}
