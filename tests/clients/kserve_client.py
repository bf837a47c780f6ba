"""Calls `double` twice with KServe's client, and prints what it saw as JSON.

It runs in KServe's environment, as `kserve_client.py ADDRESS NUMBER...`.
"""

import asyncio
import json
import sys

from kserve import InferenceGRPCClient, InferInput, InferRequest


async def main(address, *numbers):
    x = InferInput("x", [len(numbers)], "INT32", data=[int(number) for number in numbers])
    async with InferenceGRPCClient(address) as client:
        health = [
            await client.is_server_live(),
            await client.is_server_ready(),
            await client.is_model_ready("double"),
        ]
        replies = [await client.infer(InferRequest("double", [x], id)) for id in ("a", "b")]
    answers = {reply.id: reply.outputs[0].as_numpy().tolist() for reply in replies}
    print(json.dumps({"health": health, "answers": answers}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
