"""KServe's client, grpcurl and perf_analyzer work against both listeners."""

import base64
import json
from pathlib import Path

import pytest

from tests.support.calls import unseen
from tests.support.install import install, run

SERVICE = "inference.GRPCInferenceService"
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
    def measure(*flags):
        printed = run(
            *(install("perf_analyzer"), "-i", "grpc", "-u", gateway.address, "-m", "double"),
            *("--shape", "x:4", "--request-count", COUNT, *flags),
            cwd=tmp_path,
            timeout=100,
        )
        assert f"Request count: {COUNT}" in printed

    return measure


@pytest.mark.parametrize("mode", ["--sync", "--async", "--streaming"])
def test_perf_analyzer(perf_analyzer, new_hits, mode):
    perf_analyzer(mode, "-x", "1")
    assert new_hits() in ((0,) if mode == "--streaming" else (COUNT - 1, COUNT))


def test_perf_analyzer_with_no_version_when_every_call_hits(perf_analyzer):
    """It takes the version to be the one whose ModelStatistics moved while it measured."""
    for _ in range(2):
        perf_analyzer()
