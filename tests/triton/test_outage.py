"""The gateway outlives Triton's absence, at start and later."""

import contextlib

import grpc
import pytest
from structlog.testing import capture_logs

from infercache.upstream.questions import Questions
from loadtest.testbed.calls import Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess, wait_until
from loadtest.testbed.triton import Triton
from tests.support.harness import Harness
from tests.triton import models


def test_it_waits_for_triton_then_stays_ready_through_an_outage():
    request = infer_request("double", {"x": unseen()})
    with (
        contextlib.closing(Triton([models.DOUBLE])) as triton,
        contextlib.closing(GatewayProcess("--upstream", triton.address, "--model", "*")) as gateway,
        Client(gateway.address) as client,
    ):
        gateway.start(wait=False)
        gateway.wait_for(gateway.is_live, "liveness")
        assert not gateway.is_ready()

        triton.start()
        gateway.wait_for(gateway.is_ready, "readiness")
        miss = client.infer(request)
        assert (miss.code, miss.status) == (grpc.StatusCode.OK, "miss")

        triton.stop()
        cold = client.infer(infer_request("double", {"x": unseen()}))
        assert cold.code == grpc.StatusCode.UNAVAILABLE
        hit = client.infer(request)
        assert (hit.status, hit.answer) == ("hit", miss.answer)
        assert gateway.is_ready()
        assert gateway.stop() == 0


@pytest.mark.parametrize(
    ("flags", "first_unanswered"),
    [
        ([], "ModelStatistics"),
        ([], "ModelConfig"),
        (["--grpc-restricted-protocol=model-repository:key=value"], "ModelReady"),
    ],
)
async def test_a_shutdown_during_a_poll_takes_no_model_away(monkeypatch, flags, first_unanswered):
    """Triton goes on answering while it exits, but denies that it has any model."""
    request, ask = infer_request("double", {"x": unseen()}), Questions.ask

    async def ask_too_late(questions, message, *rest):
        if message.DESCRIPTOR.name == f"{first_unanswered}Request":
            triton.process.terminate()
            wait_until(lambda: not triton.is_ready(), "Triton to begin its exit")
        return await ask(questions, message, *rest)

    with Triton([models.DOUBLE], flags=flags) as triton:
        async with Harness(triton) as harness:
            miss = await harness.infer(request)
            monkeypatch.setattr(Questions, "ask", ask_too_late)
            with capture_logs() as logs:
                await harness.poll()
            hit = await harness.infer(request)
    assert (hit.status, hit.output) == ("hit", miss.output)
    assert [entry["event"] for entry in logs] == ["replica is out", "upstream unreachable"]
