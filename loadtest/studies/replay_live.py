"""Replays a trace through a real gateway, over two connections in turn, and counts its hits."""

import asyncio
from itertools import cycle
from math import prod

import uvloop

from infercache.config.settings import Limits, UpstreamSettings
from infercache.frontends.grpc.headers import HeaderReader
from infercache.frontends.grpc.nghttp2.server import Nghttp2Listener
from infercache.frontends.sockets import address_of, bind
from infercache.protocol.status import Reply
from infercache.services.handlers import RpcHandlers
from infercache.transport.methods import MODEL_INFER, inference_method
from infercache.upstream.dialer import Dialer
from infercache.upstream.grpc_replica import GrpcReplica
from infercache_protos import inference
from loadtest.benchmarks.servers import standard_replies
from loadtest.report import InvalidRun
from loadtest.testbed.process import GatewayProcess

MODEL = "trace"
_CONNECTIONS = 2


class SizedUpstream:
    """Answers each row of a request with as many bytes as the request's `id` says."""

    def __init__(self):
        self.rows = 0
        unary = {
            inference_method(name): lambda _call, _message, body=body: Reply(body)
            for name, body in standard_replies(MODEL, 0).items()
        }
        routes = RpcHandlers(unary | {MODEL_INFER: self._infer})
        self.listener = Nghttp2Listener(routes, HeaderReader(), Limits(), None)

    def _infer(self, _call, message):
        request = inference.ModelInferRequest.FromString(message)
        (tensor,), size = request.inputs, max(1, int(request.id))
        batch = tensor.shape[:1] if tensor.datatype == "BYTES" else []
        self.rows += prod(batch)
        reply = inference.ModelInferResponse(model_version="1")
        reply.outputs.add(name="output", datatype="UINT8", shape=[*batch, size])
        reply.raw_output_contents.append(bytes(prod(batch) * size))
        return Reply(reply.SerializeToString())


def message_for(key, size):
    """The request for one line of a trace."""
    request = inference.ModelInferRequest(
        model_name=MODEL, id=str(size), raw_input_contents=[key.encode()]
    )
    request.inputs.add(name="input", datatype="UINT8", shape=[len(key.encode())])
    return request.SerializeToString()


def connect(address):
    dialer = Dialer("gateway", UpstreamSettings(addresses=[address]), Limits())
    return GrpcReplica(dialer, address, address)


async def call(connection, message):
    if (reply := await connection.call(message, (), None)).code:
        raise InvalidRun(f"a call failed: {reply.message}")


async def _call_in_turn(connections, trace):
    """One at a time, or the figure would also show which calls were coalesced."""
    for (key, size), connection in zip(trace, cycle(connections)):
        await call(connection, message_for(key, size))


async def _hits(trace, capacity, workers):
    upstream, port = SizedUpstream(), bind("127.0.0.1:0", "listen")
    rule = {"match": "*", "ttl": "never", "verify_every": "never"}
    config = {"workers": workers, "models": [rule], "caches": {"local": {"size": capacity}}}
    gateway = GatewayProcess("--upstream", address_of(port), config=config)
    await upstream.listener.start(port)
    try:
        await asyncio.to_thread(gateway.start)
        clients = [connect(gateway.address) for _ in range(_CONNECTIONS)]
        await _call_in_turn(clients, trace)
        for client in clients:
            client.close()
    finally:
        await asyncio.to_thread(gateway.close)
        await upstream.listener.drain(0)
    return len(trace) - upstream.rows


def live_hits(trace, capacity, workers):
    return uvloop.run(_hits(trace, capacity, workers))
