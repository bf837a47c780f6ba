"""A load generator whose every request differs from all before it, which h2load cannot do."""

import asyncio
import time
from itertools import count, islice

import ngh2
import uvloop

from loadtest.benchmarks.http2 import Http2Protocol
from loadtest.payloads import CONNECTIONS, MODEL_INFER
from loadtest.report import InvalidRun

# Hex digits are valid both as text and as floats.
_STAMP = b"%012x"
_serials = count()


class _Caller(Http2Protocol):
    """Keeps a fixed number of calls in flight until the shared serial numbers run out."""

    def __init__(self, address, head, serials):
        super().__init__(ngh2.Role.CLIENT)
        self.done = asyncio.get_running_loop().create_future()
        self._head = head
        self._serials = serials
        self._in_flight = {}
        self._headers = [
            (b":method", b"POST"),
            (b":scheme", b"http"),
            (b":authority", address.encode()),
            (b":path", MODEL_INFER.encode()),
            (b"content-type", b"application/grpc"),
            (b"te", b"trailers"),
        ]

    def start(self, streams):
        for _ in range(streams):
            self._call()
        self.flush()

    def _call(self):
        if (serial := next(self._serials, None)) is not None:
            stream = self.http2.send_request(self._headers)
            self.http2.send_data(stream, self._head)
            self.http2.send_data(stream, _STAMP % serial, end_stream=True)
            self._in_flight[stream] = ()
        elif not self._in_flight:
            self._finish(None)

    def handle(self, event):
        if type(event) in (ngh2.ResponseReceived, ngh2.TrailersReceived):
            self._in_flight[event.stream_id] = event.headers
        elif type(event) is ngh2.StreamClosed:
            trailers = self._in_flight.pop(event.stream_id)
            if (b"grpc-status", b"0") in trailers:
                self._call()
            else:
                self._finish(f"a call failed: {dict(trailers)}")

    def connection_lost(self, error):
        self._finish(f"the connection closed with calls in flight ({error})")

    def _finish(self, failure):
        if not self.done.done():
            self.done.set_result(failure)


async def _send(address, payload, calls):
    host, _, port = address.rpartition(":")
    head = payload.frame[: -len(_STAMP % 0)]
    serials = islice(_serials, calls)
    callers = [_Caller(address, head, serials) for _ in range(CONNECTIONS)]
    for caller in callers:
        await asyncio.get_running_loop().create_connection(lambda c=caller: c, host, int(port))
    start = time.perf_counter()
    for caller in callers:
        caller.start(payload.streams)
    failures = await asyncio.wait_for(asyncio.gather(*(caller.done for caller in callers)), 300)
    seconds = time.perf_counter() - start
    for caller in callers:
        caller.transport.close()
    return seconds, next(filter(None, failures), None)


def saturate(address, payload, calls):
    """The seconds that these calls take, many at a time. Every one must succeed."""
    seconds, failure = uvloop.run(_send(address, payload, calls))
    if failure:
        raise InvalidRun(f"{address}: {failure}")
    return seconds
