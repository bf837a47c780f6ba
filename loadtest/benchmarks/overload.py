"""How soon a gRPC or HTTP server answers after an overload, directly and through the gateway."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import click
import grpc
from aiohttp import web

from infercache_protos import inference
from loadtest.payloads import MODEL_INFER
from loadtest.report import InvalidRun, exit_on_missed, print_table
from loadtest.testbed.process import GatewayProcess, free_port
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
    """A request: its model, and its input."""
    return model, next(_serial).to_bytes(8)


class OverGrpc:
    """Real Triton, and the ways to it. What each method opens lasts as long as `stack`."""

    label = "gRPC"

    def __init__(self, stack):
        self._stack = stack

    async def server(self):
        models = [Model(name, _CONFIG, _SOURCE.format(seconds=s)) for name, s in _SECONDS.items()]
        return self._stack.enter_context(Triton(models)).address

    def gateway(self, addresses):
        """One that is not yet started, and the address at which it will take calls."""
        upstreams = {"default": {"addresses": addresses}}
        gateway = GatewayProcess(config={"upstreams": upstreams, "models": [{"match": "*"}]})
        return gateway, gateway.address

    async def client(self, address):
        """A function that makes a call, and tells whether it was answered."""
        channel = await self._stack.enter_async_context(grpc.aio.insecure_channel(address))
        return partial(self._call, channel.unary_unary(MODEL_INFER))

    async def _call(self, method, model, data, deadline):
        request = inference.ModelInferRequest(model_name=model, raw_input_contents=[data])
        request.inputs.add(name="x", datatype="UINT8", shape=[1, 8])
        try:
            await method(request.SerializeToString(), timeout=deadline)
        except grpc.aio.AioRpcError:
            return False
        return True


class OverHttp:
    """The same for routes. Its server runs a model's calls in turn, unless the caller left."""

    label = "HTTP"

    def __init__(self, stack):
        self._stack = stack
        self._busy = {model: asyncio.Lock() for model in _SECONDS}

    async def server(self):
        runner = web.ServerRunner(web.Server(self._serve, handler_cancellation=True))
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", port := free_port(), backlog=1024).start()
        return f"127.0.0.1:{port}"

    def gateway(self, addresses):
        upstreams = {"default": {"urls": [f"http://{address}" for address in addresses]}}
        routes = [{"path": f"/{model}", "name": model} for model in _SECONDS]
        gateway = GatewayProcess(config={"upstreams": upstreams, "routes": routes}, rest=True)
        return gateway, gateway.rest_address

    async def client(self, address):
        session = aiohttp.ClientSession(
            f"http://{address}", connector=aiohttp.TCPConnector(limit=0)
        )
        return partial(self._call, await self._stack.enter_async_context(session))

    async def _serve(self, request):
        body, model = await request.read(), request.path[1:]
        if model in _SECONDS:
            async with self._busy[model]:
                await asyncio.sleep(_SECONDS[model])
        return web.Response(body=body)

    async def _call(self, session, model, data, deadline):
        try:
            async with asyncio.timeout(deadline), session.post(f"/{model}", data=data) as response:
                return await response.read() == data
        except (TimeoutError, aiohttp.ClientError):
            return False


class Callers:
    """Clients of some addresses. Each call goes to the next, and so does each retry."""

    def __init__(self, clients):
        self._clients = clients
        self._turns = itertools.count()

    async def once(self, request, deadline=DEADLINE, turn=None):
        client = self._clients[(next(self._turns) if turn is None else turn) % len(self._clients)]
        return await client(*request, deadline)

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


async def _recovery(protocol, case, through_gateway):
    async with AsyncExitStack() as stack:
        over = protocol(stack)
        server = await over.server()
        wires = [await stack.enter_async_context(Wire(server)) for _ in range(CASES[case])]
        addresses = [wire.address for wire in wires]
        if through_gateway:
            gateway, address = over.gateway(addresses)
            stack.push_async_callback(asyncio.to_thread, gateway.close)
            await asyncio.to_thread(gateway.start)
            addresses = [address]
        callers = Callers([await over.client(address) for address in addresses])
        for model in ("quick", "slow") * 10:
            if not await callers.once(_unseen(model), _GIVE_UP):
                raise InvalidRun(f"the model {model} failed before the overload")
        return await case(callers, wires)


PROTOCOLS = {"grpc": OverGrpc, "http": OverHttp}


async def _measure(protocols):
    return {
        (protocol, case): [await _recovery(protocol, case, through) for through in (False, True)]
        for protocol in protocols
        for case in CASES
    }


@click.command(help=__doc__)
@click.option("--protocol", type=click.Choice(list(PROTOCOLS)), help="Both by default.")
def main(protocol):
    measured = asyncio.run(_measure([PROTOCOLS[protocol]] if protocol else PROTOCOLS.values()))
    rows = [
        [f"{over.label}: {case.__doc__}", *(f"{s:.2f}" for s in seconds)]
        for (over, case), seconds in measured.items()
    ]
    print_table("Seconds to an answer", ["case", "directly", "through the gateway"], rows)
    exit_on_missed(
        [
            f"{case.__name__}, over {over.label}: {through - directly:.2f} s later than directly"
            for (over, case), (directly, through) in measured.items()
            if through > directly + MARGIN
        ]
    )


if __name__ == "__main__":
    main()
