"""One open-loop run: calls leave on a schedule, whether or not earlier ones were answered.

Latency counts from the scheduled time, so a stall is charged to every call that it delays.
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

import grpc
import numpy as np

from loadtest.payloads import MODEL_INFER
from loadtest.sweep.traffic import schedule

MAX_IN_FLIGHT = 2000
MAX_BYTES_IN_FLIGHT = 512 << 20
LATE = 0.005
"""The generator is behind when over 1% of its calls leave more than this many seconds late."""
NO_STATUS = "no infercache-status"


class Target:
    """One channel to an address, and what every call to it carries."""

    def __init__(self, address, metadata=(), timeout=30.0, credentials=None):
        self.address = address
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        if credentials:
            self._channel = grpc.aio.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.aio.insecure_channel(address, options)
        self._infer = self._channel.unary_unary(MODEL_INFER)
        self._options = {"metadata": tuple(metadata), "timeout": timeout}

    async def infer(self, message):
        """How the cache answered, as in `hit` or `bypass (not-enabled)`. Raises AioRpcError."""
        call = self._infer(message, **self._options)
        await call
        trailers = dict(tuple(await call.trailing_metadata()))
        status = trailers.get("infercache-status", NO_STATUS)
        reason = trailers.get("infercache-reason")
        return f"{status} ({reason})" if reason else status

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._channel.close()


@dataclass
class Run:
    asked: float
    """The share of calls that repeat a request."""
    seconds: float = 0.0
    latencies: list = field(default_factory=list)
    """Of the calls that succeeded."""
    lags: list = field(default_factory=list)
    """How long after its scheduled time each call left."""
    statuses: Counter = field(default_factory=Counter)
    failures: Counter = field(default_factory=Counter)

    @property
    def hit_ratio(self):
        return self.statuses["hit"] / max(1, len(self.latencies))

    @property
    def per_second(self):
        return len(self.latencies) / self.seconds

    def latency_ms(self, percentile):
        return 1000 * np.percentile(self.latencies or [np.nan], percentile)

    @property
    def lag_ms(self):
        return 1000 * np.percentile(self.lags or [0], 99)

    def warnings(self):
        if self.lag_ms > 1000 * LATE:
            yield (
                f"the generator fell behind: 1% of calls left {self.lag_ms:.1f} ms late or more, "
                "which is in their latency; lower --rate or give it an idle core"
            )
        if self.failures:
            yield f"calls failed, and are not in the latencies: {_listed(self.failures)}"
        if self.latencies and abs(self.hit_ratio - self.asked) > 0.02:
            yield f"{self.hit_ratio:.0%} of the answers were hits: {_listed(self.statuses)}"


def _listed(counts):
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common(5))


async def run(target, traffic, calls, rate, hit_ratio, *, max_in_flight=MAX_IN_FLIGHT):
    """Ends at most one call timeout after the last arrival."""
    result, in_flight = Run(hit_ratio), set()
    largest = max(map(len, traffic.messages))
    max_in_flight = min(max_in_flight, max(1, MAX_BYTES_IN_FLIGHT // largest))

    async def call(due, repeats):
        message = traffic.repeated() if repeats else traffic.fresh()
        result.lags.append(time.perf_counter() - due)
        try:
            status = await target.infer(message)
        except grpc.aio.AioRpcError as error:
            result.failures[error.code().name] += 1
        else:
            result.latencies.append(time.perf_counter() - due)
            result.statuses[status] += 1

    arrivals = schedule(calls, rate, hit_ratio)
    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for at, repeats in arrivals:
            await asyncio.sleep(start + at - time.perf_counter())
            if len(in_flight) >= max_in_flight:
                result.failures[f"not sent, with {max_in_flight:,} in flight"] += 1
                continue
            task = group.create_task(call(start + at, repeats))
            in_flight.add(task)
            task.add_done_callback(in_flight.discard)
    result.seconds = max(time.perf_counter() - start, calls / rate)
    return result
