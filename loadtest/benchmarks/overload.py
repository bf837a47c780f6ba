"""How soon real Triton answers again after an overload, directly and through the gateway."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack

import click
import grpc

from infercache_protos import inference
from loadtest.payloads import MODEL_INFER
from loadtest.report import InvalidRun, exit_on_missed, print_table
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.triton import Model, Triton
from loadtest.testbed.wire import Wire

DEADLINE = 1.0
MARGIN = 1.0
"""The target: at most this many seconds later than directly."""
_GIVE_UP = 30.0

# Only the dynamic batcher drops the requests that are cancelled while they queue.
_CONFIG = """
max_batch_size: 1
dynamic_batching {}
input {name: "x" data_type: TYPE_UINT8 dims: [8]}
output {name: "y" data_type: TYPE_UINT8 dims: [8]}
"""
_SOURCE = """
import time
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        time.sleep({seconds})
        inputs = [triton.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        return [triton.InferenceResponse([triton.Tensor("y", x)]) for x in inputs]
"""
_SECONDS = {"quick": 0, "slow": 0.05, "hung": 3600}
_serial = itertools.count()


def _unseen(model):
    request = inference.ModelInferRequest(
        model_name=model, raw_input_contents=[next(_serial).to_bytes(8)]
    )
    request.inputs.add(name="x", datatype="UINT8", shape=[1, 8])
    return request.SerializeToString()


class Callers:
    """Clients of some addresses. Each call goes to the next, and so does each retry."""

    def __init__(self, channels):
        self._methods = [channel.unary_unary(MODEL_INFER) for channel in channels]
        self._turns = itertools.count()

    async def once(self, request, deadline=DEADLINE, turn=None):
        method = self._methods[(next(self._turns) if turn is None else turn) % len(self._methods)]
        try:
            await method(request, timeout=deadline)
        except grpc.aio.AioRpcError:
            return False
        return True

    async def seconds_to_answer(self, request):
        started = time.monotonic()
        for turn in itertools.count(next(self._turns)):
            if await self.once(request, turn=turn) or time.monotonic() - started > _GIVE_UP:
                break
            await asyncio.sleep(0.01)
        return time.monotonic() - started


async def burst(callers, _wires):
    """400 distinct calls at once to a 50 ms model; then one more"""
    answered = await asyncio.gather(*(callers.once(_unseen("slow")) for _ in range(400)))
    if all(answered):
        raise InvalidRun("the burst did not overload the model")
    return await callers.seconds_to_answer(_unseen("slow"))


async def hung(callers, _wires):
    """9,000 calls to a hung model time out; then one to a healthy model"""
    for _ in range(18):
        await asyncio.gather(*(callers.once(_unseen("hung"), 0.5) for _ in range(500)))
    return await callers.seconds_to_answer(_unseen("quick"))


async def frozen(callers, wires):
    """One of two replicas freezes; 20 callers retry until all are answered"""
    wires[0].freeze()
    requests = [_unseen("quick") for _ in range(20)]
    return max(await asyncio.gather(*map(callers.seconds_to_answer, requests)))


CASES = {burst: 1, hung: 1, frozen: 2}
"""With how many replicas each needs."""


async def _recovery(case, through_gateway):
    models = [Model(name, _CONFIG, _SOURCE.format(seconds=s)) for name, s in _SECONDS.items()]
    async with AsyncExitStack() as stack:
        triton = stack.enter_context(Triton(models))
        wires = [await stack.enter_async_context(Wire(triton.address)) for _ in range(CASES[case])]
        addresses = [wire.address for wire in wires]
        if through_gateway:
            config = {"upstreams": {"default": {"addresses": addresses}}}
            gateway = GatewayProcess(config={**config, "models": [{"match": "*"}]})
            stack.push_async_callback(asyncio.to_thread, gateway.close)
            addresses = [(await asyncio.to_thread(gateway.start)).address]
        channels = [grpc.aio.insecure_channel(address) for address in addresses]
        callers = Callers([await stack.enter_async_context(channel) for channel in channels])
        for model in ("quick", "slow") * 10:
            if not await callers.once(_unseen(model), _GIVE_UP):
                raise InvalidRun(f"the model {model} failed before the overload")
        return await case(callers, wires)


async def _measure():
    return {case: [await _recovery(case, through) for through in (False, True)] for case in CASES}


@click.command(help=__doc__)
def main():
    measured = asyncio.run(_measure())
    rows = [[case.__doc__, *(f"{s:.2f}" for s in seconds)] for case, seconds in measured.items()]
    print_table("Seconds to an answer", ["case", "directly", "through the gateway"], rows)
    exit_on_missed(
        [
            f"{case.__name__}: {through - directly:.2f} s later than directly"
            for case, (directly, through) in measured.items()
            if through > directly + MARGIN
        ]
    )


if __name__ == "__main__":
    main()
