"""The baseline for Redis hits: a plain grpc.aio server that makes one redis-py GET a call.

Usage: python -m loadtest.redis_getter HOST:PORT REDIS_HOST REDIS_PORT
"""

import sys

import uvloop
import xxhash
from redis.asyncio import Redis

from loadtest.benchmarks.byte_relay import serve_model_infer


def key_of(message):
    return xxhash.xxh3_128_digest(message)


async def serve(address, host, port):
    redis = Redis(host=host, port=int(port))

    async def get(request, _context):
        return await redis.get(key_of(request))

    await serve_model_infer(address, get)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
