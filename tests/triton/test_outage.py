"""The gateway outlives Triton's absence, at start and later."""

import contextlib

import grpc

from tests.support.calls import Client, infer_request, unseen
from tests.support.process import GatewayProcess
from tests.support.triton import Triton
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
