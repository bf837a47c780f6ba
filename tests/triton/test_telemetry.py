"""Metrics keep Triton's names and count real traffic; logs hold no tensors or credentials."""

import numpy as np
import pytest

from loadtest.testbed.calls import Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess

TRITON_NAMES = {
    "nv_cache_util",
    "nv_cache_num_entries",
    "nv_cache_num_lookups",
    "nv_cache_num_hits",
    "nv_cache_num_misses",
    "nv_cache_num_evictions",
    "nv_cache_lookup_duration",
    "nv_cache_insertion_duration",
    "nv_cache_num_hits_per_model",
    "nv_cache_num_misses_per_model",
    "nv_cache_hit_duration_per_model",
    "nv_cache_miss_duration_per_model",
}
CACHE_BYTES = 100_000


@pytest.fixture
def gateway(triton):
    """A small gateway of the test's own, so that counts are exact."""
    flags = ("--model", "*", "--cache-config", f"local,size={CACHE_BYTES}")
    config = {"log_level": "debug"}
    with GatewayProcess("--upstream", triton.address, *flags, config=config) as server:
        yield server


@pytest.fixture
def client(gateway):
    with Client(gateway.address) as connection:
        yield connection


def test_tritons_twelve_names_count_the_traffic(gateway, client):
    first, second = (infer_request("versioned", {"x": unseen()}) for _ in range(2))
    for request in (first, first, first, second, second):
        client.infer(request)
    client.infer(first, metadata=[("cache-control", "no-store")])

    metrics = gateway.metrics()
    assert {name for name in metrics.names if name.startswith("nv_cache_")} == TRITON_NAMES
    counts = {"entries": 2, "lookups": 5, "hits": 3, "misses": 2, "evictions": 0}
    assert {name: metrics.total(f"nv_cache_num_{name}") for name in counts} == counts
    assert 0 < metrics.total("nv_cache_util") < 1
    labels = {"model": "versioned", "version": "10"}
    assert metrics.total("nv_cache_num_hits_per_model", **labels) == 3
    assert metrics.total("nv_cache_num_misses_per_model", **labels) == 2
    for name in TRITON_NAMES:
        if "duration" in name:
            assert metrics.total(name) > 0, name

    assert gateway.requests(model="versioned", status="hit") == 3
    assert gateway.requests(model="versioned", status="miss") == 2
    assert gateway.requests(model="versioned", status="bypass", reason="no-store") == 1


def test_the_byte_budget_evicts_and_turns_away_what_is_too_large(gateway, client):
    tenth = CACHE_BYTES // 10 // 4
    for _ in range(20):
        assert client.infer(infer_request("double", {"x": unseen(tenth)})).status == "miss"
    huge = unseen(10 * tenth)
    for _ in range(2):
        outcome = client.infer(infer_request("double", {"x": huge}))
        assert outcome.output("y").tolist() == (huge * 2).tolist()
        assert (outcome.status, outcome.reason) == ("miss", "too-large")

    metrics = gateway.metrics()
    entries = metrics.total("nv_cache_num_entries")
    assert 5 < entries < 10
    assert metrics.total("nv_cache_num_evictions") == 20 - entries
    assert 0.5 < metrics.total("nv_cache_util") <= 1
    assert gateway.requests(model="double", reason="too-large") == 2


def test_logs_are_json_and_hold_no_tensor_or_credential(gateway, client):
    inputs = {"in_BYTES": np.array([[b"private-text"]], dtype=object)}
    for model in ("echo", "echo", "double", "one_by_one", "absent"):
        client.infer(infer_request(model, inputs), metadata=[("authorization", "private-token")])
    assert "private-" not in gateway.metrics().text
    gateway.stop()
    assert "private-" not in gateway.log
    assert len(gateway.events()) == len(gateway.log.splitlines()) > 0
