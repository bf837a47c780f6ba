"""The table of real clients: its rows run, and a row that is not what it claims has no figures."""

from dataclasses import replace

import pytest

from loadtest.benchmarks import targets
from loadtest.benchmarks.clients import table
from loadtest.benchmarks.clients.fleet import Fleet
from loadtest.benchmarks.clients.rows import MISS, PARTIAL, ROWS, matching
from loadtest.benchmarks.clients.senders import connect
from loadtest.benchmarks.clients.traffic import Traffic
from loadtest.benchmarks.rounds import OURS, Plan
from loadtest.report import InvalidRun

PLAN = Plan(server_prefix=[], seconds=0.05, rounds=1)


def test_rows_are_measured_beside_their_peers_and_printed_worst_first(capsys, monkeypatch):
    peers = {"gRPC stream 3 KB, hit": "Triton", "embeddings 32 as floats, partial": "HAProxy"}
    monkeypatch.setattr(
        table, "matching", lambda _: [replace(r, inputs=4) for r in matching(peers)]
    )
    ratios = table.cost(PLAN, [])
    lines = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[4:-1]]
    assert {label: peer for label, peer, *_ in lines} == peers
    gaps = [float(line[4]) for line in lines]
    assert gaps == sorted(gaps, reverse=True)
    for (label, peer, *_), gap in zip(lines, gaps, strict=True):
        ours_over_peers = 1 / ratios[label] if peer == "Triton" else ratios[label]
        assert ours_over_peers == pytest.approx(gap, abs=0.006)


def test_calls_count_only_as_what_they_were():
    row = replace(*matching(["JSON route 32 texts, hit"]), inputs=4)
    with (
        Fleet(PLAN) as fleet,
        fleet.gateways(row) as gateways,
        connect(row.call, gateways[OURS]) as send,
    ):
        hits, partial_hits, misses = (
            Traffic(each, gateways[OURS], send, fleet.upstream(row))
            for each in (row, replace(row, outcome=PARTIAL), replace(row, outcome=MISS))
        )
        for cold in (hits, partial_hits):
            with pytest.raises(InvalidRun, match="counted as such: 0, where 4"):
                cold.through_gateway(4)
            cold.warm_gateway()
            assert cold.through_gateway(4).cpu > 0
        assert misses.through_gateway(4).cpu > 0
        with pytest.raises(InvalidRun, match="reached the upstream"):
            hits.forwarded(4)


def test_a_whole_label_picks_one_row_and_a_part_picks_all_that_have_it():
    assert [row.label for row in matching(["grpc raw 3 KB, hit"])] == ["gRPC raw 3 KB, hit"]
    assert matching(["tls"]) == [row for row in ROWS if row.setup == "TLS"]
    assert matching([]) == ROWS
    with pytest.raises(ValueError, match="no row's label contains 'soap'"):
        matching(["soap"])


def test_labels_are_distinct_and_every_target_names_one():
    labels = {row.label for row in ROWS}
    assert len(labels) == len(ROWS)
    assert {label for section, label in targets.TARGETS if section == "clients"} <= labels
