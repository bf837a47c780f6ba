"""Measures each row beside its peer, and prints the table with the worst row first."""

import sys
from contextlib import ExitStack
from dataclasses import replace

from loadtest.benchmarks.clients.fleet import TRACED_SHARES, Fleet
from loadtest.benchmarks.clients.rows import matching
from loadtest.benchmarks.clients.senders import connect
from loadtest.benchmarks.clients.traffic import Traffic
from loadtest.benchmarks.hits import TRITON
from loadtest.benchmarks.misses import HAPROXY
from loadtest.benchmarks.rounds import BASELINE, OURS
from loadtest.report import print_table
from loadtest.testbed.triton import Triton

_SHARE_OF_A_TURN = 0.2
"""There are many rows, so their turns are shorter than those of other sections."""


def _measure(plan, fleet, gateways, row):
    """The row's rounds."""
    with ExitStack() as clients:

        def traffic(server):
            send = clients.enter_context(connect(row.call, server, row.in_flight, fleet.pem(row)))
            return Traffic(row, server, send, fleet.upstream(row))

        theirs = traffic(peer := fleet.peer(row))
        if isinstance(peer, Triton):
            theirs.warm_triton()
            loads = {TRITON: theirs.triton_hits}
        else:
            theirs.warm_proxy()
            loads = {HAPROXY: theirs.forwarded}
        for name, gateway in gateways.items():
            ours = traffic(gateway)
            ours.warm_gateway()
            if row.setup in TRACED_SHARES:
                ours.until_traced(fleet.collector)
            loads[name] = ours.through_gateway
        return plan.take_turns(loads, gateways[OURS])


def _measure_all(plan, rows):
    sharing_gateways, measured = {}, {}
    for row in rows:
        sharing_gateways.setdefault((row.is_kserve, row.setup), []).append(row)
    with Fleet(plan) as fleet:
        for group in sharing_gateways.values():
            with fleet.gateways(group[0]) as gateways:
                for row in group:
                    print(f"{len(measured) + 1}/{len(rows)} {row.label}", file=sys.stderr)
                    measured[row.label] = _measure(plan, fleet, gateways, row)
    return measured


def _peer(rounds):
    return TRITON if TRITON in rounds else HAPROXY


def _cells(rounds):
    """A row's figures, by their headings."""
    peer = _peer(rounds)
    ratios = rounds.ratios(OURS, peer)
    cells = {
        "peer": peer,
        "peer, CPU µs": rounds.micros(peer),
        "infercache, CPU µs": rounds.micros(OURS),
        "infercache ÷ peer": f"{rounds.ratio(OURS, peer):.2f}",
        "by round": f"{min(ratios):.2f} to {max(ratios):.2f}",
    }
    if BASELINE in rounds:
        cells["before, CPU µs"] = rounds.micros(BASELINE)
        cells["before ÷ peer"] = f"{rounds.ratio(BASELINE, peer):.2f}"
    return cells


def cost(plan, _payloads):
    """Returns, by label, Triton's CPU over ours or ours over HAProxy's, as other sections do."""
    plan = replace(plan, seconds=plan.seconds * _SHARE_OF_A_TURN)
    measured = _measure_all(plan, matching(plan.rows))
    gaps = {label: rounds.ratio(OURS, _peer(rounds)) for label, rounds in measured.items()}
    table = [
        {"call": label, **_cells(measured[label])}
        for label in sorted(gaps, key=gaps.get, reverse=True)
    ]
    print_table("Every API from real clients", table[0], [row.values() for row in table])
    return {label: 1 / gap if TRITON in measured[label] else gap for label, gap in gaps.items()}
