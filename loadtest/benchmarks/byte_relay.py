"""The baseline for misses: a plain grpc.aio proxy that passes ModelInfer on as bytes, and no more.

Usage: python -m loadtest.byte_relay HOST:PORT UPSTREAM_HOST:PORT
"""

import sys

import grpc
import uvloop

SERVICE = "inference.GRPCInferenceService"
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


async def serve(address, upstream):
    channel = grpc.aio.insecure_channel(upstream, OPTIONS)
    forward = channel.unary_unary(f"/{SERVICE}/ModelInfer")

    async def relay(request, _context):
        return await forward(request)

    await serve_model_infer(address, relay)


async def serve_model_infer(address, handler):
    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(handler)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)], options=OPTIONS
    )
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
