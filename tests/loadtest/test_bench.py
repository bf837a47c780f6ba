"""The benchmarks' instruments: the load really differs, and a false claim has no figures."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import grpc
import pytest

from infercache_protos import inference
from loadtest.benchmarks import proofs, targets
from loadtest.benchmarks.http_payloads import OverHttp, ToRoute
from loadtest.benchmarks.http_upstream import STREAMED
from loadtest.benchmarks.load import cpu_seconds, send
from loadtest.benchmarks.rounds import BASELINE, OURS, Plan
from loadtest.benchmarks.rows_cost import Embeddings
from loadtest.benchmarks.servers import FixedHttpUpstream, FixedUpstream
from loadtest.payloads import PAYLOADS
from loadtest.report import InvalidRun
from loadtest.testbed.process import INFERCACHE, GatewayProcess, free_address
from tests.rest.http_server import HttpServer
from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream

PAYLOAD = replace(PAYLOADS["embedding"], inputs=10)


@pytest.fixture
def recorder():
    """A grpcio server that keeps each request, and refuses those for the model `string`."""
    requests = []

    def infer(request, context):
        if request.model_name == "string":
            context.abort(grpc.StatusCode.NOT_FOUND, "no such model")
        requests.append(request)
        return b""

    handler = grpc.unary_unary_rpc_method_handler(infer, inference.ModelInferRequest.FromString)
    service = grpc.method_handlers_generic_handler(
        "inference.GRPCInferenceService", {"ModelInfer": handler}
    )
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [service])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield SimpleNamespace(address=f"127.0.0.1:{port}", pid=os.getpid(), requests=requests)
        server.stop(None).wait()


@pytest.mark.parametrize(("new_inputs", "inputs"), [(False, 10), (True, 60)])
def test_every_call_has_its_own_id_and_inputs_repeat_only_if_asked(recorder, new_inputs, inputs):
    for _ in range(2):
        send(recorder, replace(PAYLOADS["image"], inputs=10), 30, new_inputs=new_inputs)
    assert len({request.id for request in recorder.requests}) == 60
    assert len({request.raw_input_contents[0] for request in recorder.requests}) == inputs


def test_no_two_batches_share_a_row(recorder):
    send(recorder, Embeddings("FP32", 4, rows=64), 5)
    tensors = b"".join(request.raw_input_contents[0] for request in recorder.requests)
    assert len({tensors[at : at + 16] for at in range(0, len(tensors), 16)}) == 5 * 64


def test_a_failed_call_makes_the_run_invalid(recorder):
    with pytest.raises(InvalidRun, match="grpc-status 5"):
        send(recorder, PAYLOADS["string"], 1)


def test_calls_count_only_as_what_they_were():
    with (
        FixedUpstream(PAYLOAD.name, 100_000) as upstream,
        Plan(server_prefix=[]).gateway(upstream) as gateway,
    ):
        with pytest.raises(InvalidRun, match="hits: 0, where 10"):
            proofs.hits(gateway, PAYLOAD, 10)
        assert proofs.hits(gateway, PAYLOAD, 30).cpu > 0
        with pytest.raises(InvalidRun, match="hits in redis: 0"):
            proofs.hits(gateway, PAYLOAD, 10, tier="redis")
        assert proofs.misses(gateway, upstream, PAYLOAD, 20).cpu > 0
        with pytest.raises(InvalidRun, match="bypassed: 0"):
            proofs.relayed(gateway, upstream, PAYLOAD, 10)


def test_calls_to_an_http_upstream_count_only_as_what_they_were():
    routed, streamed = ToRoute(PAYLOAD), ToRoute(PAYLOAD, folder=STREAMED)
    with (
        FixedHttpUpstream() as upstream,
        GatewayProcess("--http-upstream", upstream.url, "--route=/embedding", rest=True) as gateway,
    ):
        assert proofs.misses(gateway, upstream, routed, 20).cpu > 0
        with pytest.raises(InvalidRun, match="a route took: 10"):
            proofs.relayed_off_the_routes(gateway, upstream, routed, 10)
        # Only a stream's last event names its input, so the load has read each to its end.
        assert proofs.relayed_off_the_routes(gateway, upstream, streamed, 20).cpu > 0


@pytest.mark.parametrize("form", ["JSON", "binary"])
async def test_calls_over_http_have_their_own_ids_and_go_round_the_inputs(form):
    async with ScriptedUpstream([PAYLOAD.name]) as upstream:
        address = free_address()
        async with Harness(upstream, models=[], rest_listen=address):
            server = SimpleNamespace(url=f"http://{address}", pid=os.getpid())
            await asyncio.to_thread(send, server, OverHttp(PAYLOAD, form), 30)
            with pytest.raises(InvalidRun, match=r"HTTP/1\.1 404"):
                await asyncio.to_thread(send, server, OverHttp(PAYLOADS["image"], form), 1)
    sent = [inference.ModelInferRequest.FromString(call.message) for call in upstream.inferences]
    assert len({request.id for request in sent[:30]}) == 30
    assert len({request.raw_input_contents[0] for request in sent[:30]}) == 10


async def test_calls_to_a_route_differ_and_anothers_answer_makes_the_run_invalid():
    payload = ToRoute(replace(PAYLOADS["string"], inputs=10))
    async with HttpServer() as model:
        server = SimpleNamespace(url=model.url, pid=os.getpid())
        model.answer(body=b"".join(b"%08d" % key for key in range(10)))
        await asyncio.to_thread(send, server, payload, 30)
        assert len({seen.headers["x-request-id"] for seen in model.seen}) == 30
        assert len({seen.body for seen in model.seen}) == 10
        model.answer(body=b"00000000")
        with pytest.raises(InvalidRun, match="lacks the id or key"):
            await asyncio.to_thread(send, server, payload, 2)


def test_a_baseline_takes_part_if_it_has_the_flag_and_else_is_said_to_sit_out(capsys):
    plan = Plan(server_prefix=[], baseline=INFERCACHE)
    assert list(plan.programs("--route")) == [OURS, BASELINE]
    assert list(plan.programs("--a-later-flag")) == [OURS]
    assert "has no --a-later-flag" in capsys.readouterr().err


def test_of_three_sides_each_goes_first_in_turn_and_none_twice_running():
    turns = []

    def load(side, _calls):
        turns.append(side)
        return SimpleNamespace(seconds=1, rate=1)

    Plan(server_prefix=[], rounds=3).take_turns({side: partial(load, side) for side in "abc"}, None)
    assert "".join(turns) == "abc" + "abc" + "bca" + "cab"  # the warm-up, and the rounds


def test_cpu_includes_child_processes():
    work = "import time\nwhile time.process_time() < 0.1: pass\nprint(flush=True)\ninput()"
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, work]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        spent = cpu_seconds(shell.pid)
        shell.communicate(b"\n")
    assert spent >= 0.1


def test_a_ratio_on_the_wrong_side_of_its_target_is_reported():
    assert not targets.missed("hits", {"string": 100}) + targets.missed("misses", {"embedding": 1})
    assert "at least" in targets.missed("hits", {"string": 0.1})[0]
    assert "at most" in targets.missed("misses", {"embedding": 100})[0]
