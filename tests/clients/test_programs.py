"""KServe's client, grpcurl and perf_analyzer work against both listeners."""

import base64
import json
import re
from pathlib import Path

import pytest

from loadtest.testbed.calls import unseen
from loadtest.testbed.install import install, run
from loadtest.testbed.process import run_infercache

SERVICE = "inference.GRPCInferenceService"
REQUESTS = "infercache_requests_total"
COUNT = 50


def test_kserves_client(gateway, new_hits):
    x = unseen()
    program = Path(__file__).with_name("kserve_client.py")
    printed = run(install("kserve") / "bin/python", program, gateway.address, *x, timeout=100)
    answers = dict.fromkeys("ab", (x * 2).tolist())
    assert json.loads(printed.splitlines()[-1]) == {"health": [True] * 3, "answers": answers}
    assert new_hits() == 1


def test_grpcurl_needs_no_proto_files(gateway):
    grpcurl = (install("grpcurl"), "-plaintext", "-max-time", "30")
    assert SERVICE in run(*grpcurl, gateway.address, "list").split()
    x = unseen()
    tensor = {"name": "x", "datatype": "INT32", "shape": [4]}
    tensor["contents"] = {"int_contents": x.tolist()}
    request = json.dumps({"model_name": "double", "inputs": [tensor]})
    for status in ("miss", "hit"):
        printed = run(*grpcurl, "-v", "-d", request, gateway.address, f"{SERVICE}/ModelInfer")
        assert base64.b64encode((x * 2).tobytes()).decode() in printed
        assert f"infercache-status: {status}" in printed


@pytest.fixture
def perf_analyzer(gateway, tmp_path):
    """Returns how many calls it measured, in three windows of COUNT or more at any speed.

    Not by `--request-count`, which waits for ever if a reply comes before its window opens.
    """

    def measure(*flags, over_http=False, model="double", shape=("--shape", "x:4")):
        to = ("-u", gateway.rest_address) if over_http else ("-i", "grpc", "-u", gateway.address)
        printed = run(
            *(install("perf_analyzer"), *to, "-m", model),
            *(*shape, "--measurement-mode", "count_windows"),
            *("--measurement-request-count", COUNT, "--stability-percentage", 10**9, *flags),
            cwd=tmp_path,
            timeout=100,
        )
        return int(re.search(r"Request count: (\d+)", printed)[1])

    return measure


@pytest.mark.parametrize("mode", ["--sync", "--async"])
def test_perf_analyzer(perf_analyzer, gateway, mode):
    before = gateway.metrics()
    measured = perf_analyzer(mode, "-x", "1")
    after = gateway.metrics()  # one reading for both counts, as its last call may still be arriving
    sent, hits = (
        after.total(REQUESTS, **labels) - before.total(REQUESTS, **labels)
        for labels in ({}, {"status": "hit"})
    )
    assert COUNT <= measured <= sent
    assert hits in (sent - 1, sent)


@pytest.mark.parametrize("gateway", ["nghttp2"], indirect=True, scope="session")
def test_perf_analyzer_in_its_default_mode_over_http(perf_analyzer, gateway, new_hits):
    before = gateway.requests(status="miss")
    assert perf_analyzer(over_http=True) >= COUNT
    assert new_hits() >= COUNT and gateway.requests(status="miss") - before <= 1


def test_perf_analyzer_streaming(perf_analyzer, new_hits):
    assert perf_analyzer("--streaming", "-x", "1") >= COUNT
    assert new_hits() == 0


def test_perf_analyzer_with_no_version_when_every_call_hits(perf_analyzer, gateway):
    """It takes the version to be the one whose ModelStatistics moved in each window."""
    before = gateway.requests(status="miss")
    assert perf_analyzer() >= COUNT
    assert gateway.requests(status="miss") - before <= 1


STEPS = [
    {"values": {"content": [0.1, 2.0], "shape": [2]}, "text": ["é"], "Flag": [True]},
    {"text": ["b"], "values": {"content": [1e-3, -4.5, 6.0], "shape": [3]}},
    {"values": {"b64": "AACAPw==", "shape": [1]}, "text": {"b64": "AgAAAGhp"}, "Flag": [False]},
]


@pytest.mark.parametrize("gateway", ["nghttp2"], indirect=True, scope="session")
@pytest.mark.parametrize(
    ("model", "shape", "data"),
    [
        ("mixed", (), STEPS),
        ("double", ("--shape", "x:3"), [[{"x": [1, 2, 3]}, {"x": [4, 5, 6]}], [{"x": [7, 8, 9]}]]),
    ],
)
def test_perf_analyzer_hits_what_its_input_data_warmed(
    perf_analyzer, gateway, new_hits, tmp_path, model, shape, data
):
    (file := tmp_path / "input.json").write_text(json.dumps({"data": data}, indent=2))
    warmed = run_infercache("warm", str(file), "--model", model, "--admin", gateway.admin_address)
    assert "3 read: 3 computed" in warmed.stdout
    before = gateway.requests(status="miss")
    assert perf_analyzer("--input-data", file, model=model, shape=shape) >= COUNT
    assert new_hits() >= COUNT and gateway.requests(status="miss") == before
