"""Calls `double` twice with KServe's client, and prints what it saw as JSON.

It runs in KServe's environment, as `kserve_client.py ADDRESS NUMBER...`. A URL means REST.
"""

import asyncio
import json
import sys

from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def over_grpc(address, requests):
    async with InferenceGRPCClient(address) as client:
        health = [
            await client.is_server_live(),
            await client.is_server_ready(),
            await client.is_model_ready("double"),
        ]
        return health, [await client.infer(request) for request in requests]


async def over_rest(url, requests):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    # Its two checks of the server need a body, which Triton's answers lack.
    health = [await client.is_model_ready(url, "double")]
    return health, [await client.infer(url, request, "double") for request in requests]


async def main(address, *numbers):
    x = InferInput("x", [len(numbers)], "INT32", data=[int(number) for number in numbers])
    call = over_rest if address.startswith("http://") else over_grpc
    health, replies = await call(address, [InferRequest("double", [x], id) for id in ("a", "b")])
    answers = {reply.id: reply.outputs[0].as_numpy().tolist() for reply in replies}
    print(json.dumps({"health": health, "answers": answers}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
