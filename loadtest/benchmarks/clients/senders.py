"""The real clients that send the table's calls. Each keeps its connections between turns.

`send` takes pairs of a call's keys and extra headers, and returns each call's seconds.
"""

import asyncio
import queue
import ssl
import time
import uuid
from collections import deque
from contextlib import contextmanager

import aiohttp
import grpc
import uvloop

from infercache_protos import inference
from loadtest.benchmarks.clients.calls import Grpc, Rest
from loadtest.report import InvalidRun
from loadtest.testbed.calls import TIMEOUT
from loadtest.testbed.process import grpc_channel

GRPC_IN_FLIGHT, HTTP_CALLERS = 32, 16
_SERVICE = "/inference.GRPCInferenceService"


def connect(call, server, in_flight=None, ca_file=None):
    """A context manager that gives the `send` of a client for this kind of call."""
    if isinstance(call, Grpc):
        return _grpcio(call, server, in_flight or GRPC_IN_FLIGHT, ca_file)
    return _aiohttp(call, server, in_flight or HTTP_CALLERS, ca_file)


def _new_id():
    return uuid.uuid4().hex


@contextmanager
def _grpcio(call, server, in_flight, ca_file):
    serialize = inference.ModelInferRequest.SerializeToString
    compression = grpc.Compression.Gzip if call.gzip else None

    def unary(calls):
        waiting = deque()

        def oldest():
            id, start, future = waiting.popleft()
            return _checked(future.result(), id, start)

        for keys, headers in calls:
            if len(waiting) == in_flight:
                yield oldest()
            request, start = call.request(keys, _new_id()), time.perf_counter()
            future = infer.future(request, TIMEOUT, tuple(headers.items()), compression=compression)
            waiting.append((request.id, start, future))
        while waiting:
            yield oldest()

    def streamed(calls):
        waiting, room = deque(), queue.SimpleQueue()

        def requests():
            for number, (keys, _) in enumerate(calls):
                if number >= in_flight:
                    room.get(timeout=TIMEOUT)
                request = call.request(keys, _new_id())
                waiting.append((request.id, time.perf_counter()))
                yield request

        for reply in stream_infer(requests(), compression=compression):
            if reply.error_message:
                raise InvalidRun(f"{type(server).__name__}: {reply.error_message}")
            yield _checked(reply.infer_response, *waiting.popleft())
            room.put(None)

    def send(calls):
        try:
            return list((streamed if call.streamed else unary)(calls))
        except grpc.RpcError as error:
            raise InvalidRun(f"{type(server).__name__}: {error}") from None

    with grpc_channel(server.address, ca_file) as channel:
        infer = channel.unary_unary(
            f"{_SERVICE}/ModelInfer", serialize, inference.ModelInferResponse.FromString
        )
        stream_infer = channel.stream_stream(
            f"{_SERVICE}/ModelStreamInfer", serialize, inference.ModelStreamInferResponse.FromString
        )
        yield send


def _checked(reply, id, start):
    """The seconds that a call took, if the reply is its own."""
    if reply.id != id:
        raise InvalidRun(f"the call {id} got the reply to {reply.id!r}")
    return time.perf_counter() - start


@contextmanager
def _aiohttp(call, server, callers, ca_file):
    url = server.url.replace("http:", "https:") if ca_file else server.url

    async def open_session():
        context = ssl.create_default_context(cafile=ca_file) if ca_file else True
        return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=context))

    async def caller(calls, times):
        """Returns what was wrong with a reply, if anything."""
        for keys, extra_headers in calls:
            path, headers, body = call.request(keys, id := _new_id())
            start = time.perf_counter()
            async with session.post(path, headers=headers | extra_headers, data=body) as response:
                reply = await response.read()
            times.append(time.perf_counter() - start)
            if response.status != 200:
                return f"answered {response.status}: {reply[:200]!r}"
            if isinstance(call, Rest):
                if id.encode() not in reply:
                    return f"answered the call {id} with {reply[:200]!r}"
                if call.gzip and response.headers.get("Content-Encoding") != "gzip":
                    return "did not compress its reply"
        return None

    async def send_all(calls, times):
        return await asyncio.gather(*(caller(calls, times) for _ in range(callers)))

    def send(calls):
        times = []
        for problem in filter(None, runner.run(send_all(iter(calls), times))):
            raise InvalidRun(f"{type(server).__name__} {problem}")
        return times

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        session = runner.run(open_session())
        try:
            yield send
        finally:
            runner.run(session.close())
