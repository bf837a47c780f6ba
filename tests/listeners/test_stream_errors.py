"""A cached stream ends with the status that the upstream gives its failing request."""

import grpc
import pytest

from infercache.transport.methods import MODEL_STREAM_INFER
from infercache_protos import inference
from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, ScriptedUpstream, Step


@pytest.mark.parametrize("listener", ["nghttp2", "grpcio"])
async def test_replies_that_come_before_the_error_are_sent_and_later_ones_are_not(listener):
    refused = Gate()
    refused.open()

    async def refuse(context):
        await context.read()
        await refused.pass_through()
        await context.abort(grpc.StatusCode.INTERNAL, "as the stream words it")

    rules = [{"match": "m", "streams": True}]
    async with ScriptedUpstream() as upstream:
        upstream.handlers[MODEL_STREAM_INFER] = refuse
        async with Harness(upstream, models=rules, listener=listener) as harness:
            upstream.script(Step(slow := Gate()), Step(code=grpc.StatusCode.INTERNAL))
            metadata = [("triton_grpc_error", "true")]
            stream = harness.client.stream(MODEL_STREAM_INFER, metadata=metadata)
            await stream.write(request_for(b"slow", id="slow").SerializeToString())
            await slow.reached()
            await stream.write(request_for(b"failing").SerializeToString())
            await refused.reached()
            await stream.write(request_for(b"slow", id="later").SerializeToString())
            slow.open()
            first = inference.ModelStreamInferResponse.FromString(await stream.read())
            with pytest.raises(grpc.aio.AioRpcError) as raised:
                await stream.read()
    assert first.infer_response.id == "slow"
    assert raised.value.code() == grpc.StatusCode.INTERNAL
    assert raised.value.details() == "as the stream words it"
