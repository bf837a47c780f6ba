"""The open-loop sweep sends the mix it was asked for, and says when its figures mislead."""

import asyncio
import math
import sys
import time

import grpc
import pytest

from loadtest.payloads import PAYLOADS
from loadtest.report import InvalidRun
from loadtest.sweep import break_even, command, open_loop, traffic
from loadtest.testbed.install import ROOT, run
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream, Step


@pytest.fixture
def requests():
    return traffic.Traffic([request_for().SerializeToString()], lambda message: message)


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


async def test_the_command_with_a_request_file(payload_triton, tmp_path):
    image = tmp_path / "sweep.svg"
    async with Harness(payload_triton) as harness:
        words = [harness.gateway.address, "--direct", payload_triton.address, "--plot", image]
        words += ["--request", "loadtest/ghz/data/string-hit-heavy.json", "-H", "x-tenant: blue"]
        words += ["--hit-ratios", "0,0.5,1", "--rate", "400", "--seconds", "0.05"]
        program = (sys.executable, "-m", "loadtest.sweep", *words)
        printed = await asyncio.to_thread(run, *program, cwd=ROOT)
    for row in ("| direct |  |", "| 0% | 0.0% |", "| 50% | 50.0% |", "| 100% | 100.0% |"):
        assert row in printed
    for title in ("Latency from the scheduled time", "Throughput", "Break-even model time"):
        assert title in image.read_text()


@pytest.mark.parametrize("name", ["string", "image"])
async def test_new_requests_miss_in_a_second_sweep_too(payload_triton, name):
    async with Harness(payload_triton) as harness:
        for _ in range(2):
            requests = traffic.from_payload(PAYLOADS[name])
            result = await command.sweep(harness.gateway.address, None, requests, [0.25], 8, 1000)
            assert result.runs[0].statuses == {"hit": 2, "miss": 6}


async def test_calls_leave_unanswered_up_to_the_bound(upstream, requests):
    gate = upstream.hold()
    async with open_loop.Target(upstream.address) as target:
        running = asyncio.create_task(open_loop.run(target, requests, 5, 1e6, 0, max_in_flight=4))
        await gate.reached(4)
        gate.open()
        result = await running
    assert len(result.latencies) == 4
    assert result.failures == {"not sent, with 4 in flight": 1}


async def test_a_stalled_generator_is_charged_and_reported(upstream, requests):
    async with open_loop.Target(upstream.address) as target:
        running = asyncio.create_task(open_loop.run(target, requests, 5, 500, 0))
        await asyncio.sleep(0)
        time.sleep(0.11)
        result = await running
    assert min(result.latencies) >= 0.1
    assert "the generator fell behind" in next(result.warnings())


async def test_failures_and_bypasses_are_named(upstream, requests):
    upstream.script(Step(), Step(), Step(code=grpc.StatusCode.INTERNAL))
    async with Harness(upstream) as harness:
        metadata = [("cache-control", "no-store")]
        address = harness.gateway.address
        result = await command.sweep(address, None, requests, [1], 4, 1000, metadata=metadata)
    warnings = "\n".join(result.warnings())
    assert "1 INTERNAL" in warnings
    assert "0% of the answers were hits: 3 bypass (no-store)" in warnings


async def test_no_load_follows_a_failed_first_call(upstream, requests):
    upstream.script(Step(code=grpc.StatusCode.UNAUTHENTICATED, details="who?"))
    with pytest.raises(InvalidRun, match="UNAUTHENTICATED: who"):
        await command.sweep(upstream.address, None, requests, [0], 4, 1000)
    assert len(upstream.inferences) == 1


@pytest.mark.parametrize("ratio", [0.1, 0.5, 1])
def test_at_break_even_the_mean_latency_is_the_direct_one(ratio):
    costs = break_even.Costs(direct=9, hit=0.3, miss_overhead=0.7)
    model = costs.break_even(ratio)
    assert ratio * 0.3 + (1 - ratio) * (model + 0.7) == pytest.approx(model)
    assert costs.break_even(0) == math.inf


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["--hit-ratios", "90"], "from 0 to 1"),
        (["--hit-ratios", "nan"], "from 0 to 1"),
        (["--rate", "100000", "--seconds", "60"], "1,000,000 calls"),
        (["--plot", "sweep.txt"], ".svg or .png"),
        (["--self-contained"], "takes no ADDRESS"),
        (["-H", "blue"], "KEY:VALUE"),
        (["-H", "x-bin: a"], "base64"),
        (["--request", str(ROOT / "loadtest/ghz/string-all-miss.json")], "unknown field"),
    ],
)
async def test_bad_arguments_name_the_fix(upstream, words, hint, capsys):
    with pytest.raises(SystemExit) as exit:
        command.main([upstream.address, *words])
    assert exit.value.code == 2
    assert hint in capsys.readouterr().err
