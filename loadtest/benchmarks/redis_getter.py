"""The peer for Redis hits: a plain grpc.aio server that hashes the input and makes one GET a call.

Usage: python -m loadtest.benchmarks.redis_getter HOST:PORT REDIS_URL REPLY_IN_HEX
"""

import sys

import grpc
import uvloop
import xxhash
from redis.asyncio import Redis

from infercache_protos import inference


async def serve(address, url, reply):
    redis = Redis.from_url(url)

    async def infer(request, _context):
        key = xxhash.xxh3_128_digest(request.raw_input_contents[0])
        if (stored := await redis.get(key)) is None:
            await redis.set(key, stored := bytes.fromhex(reply))
        return stored

    handler = grpc.unary_unary_rpc_method_handler(infer, inference.ModelInferRequest.FromString)
    service = grpc.method_handlers_generic_handler(
        "inference.GRPCInferenceService", {"ModelInfer": handler}
    )
    server = grpc.aio.server(handlers=[service], options=[("grpc.max_receive_message_length", -1)])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
