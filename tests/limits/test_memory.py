"""Bad input to a real gateway process: each gets a status, and its peak memory stays low."""

import asyncio
import gzip
import re
import struct
from pathlib import Path

import grpc
import pytest

from infercache.protocol.kserve.scan import delimited
from infercache.protocol.status import Code
from infercache.transport.methods import MODEL_INFER
from loadtest.testbed.process import GatewayProcess
from tests.limits.traffic import ECHO, FLOOD, GZIP, MIB
from tests.support.harness import AsyncClient, request_for
from tests.support.raw_h2 import RawClient, frame
from tests.support.scripted import Gate, until

LIMITS = {"message_size": 16 * MIB, "bytes_in_flight": 64 * MIB}
HEADROOM = 2 * LIMITS["bytes_in_flight"]
"""A message is copied as it is joined or sent, so what is counted can be held twice."""


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


def field(number, payload):
    return delimited(number << 3 | 2, payload)


def absurd_requests():
    parameters = b"".join(b"\x22\x08\x0a\x06%06x" % number for number in range(1_000_000))
    yield "dimensions", field(5, field(3, b"\1" * 15_000_000))
    yield "inputs", field(5, b"") * 5_000_000
    yield "parameters", parameters
    yield "parameters of an input", field(5, parameters)
    yield "empty strings", field(5, field(5, field(8, b"") * 7_000_000))


async def malformed_protobuf(client, _raw, _upstream):
    result = await client.infer(field(1, b"m") + b"\x2a\x7f\xff")
    assert (result.status, "DecodeError" in result.details) == ("bypass", True), result.details


async def lying_prefixes(_client, raw, _upstream):
    for claimed, code in ((2**32 - 1, Code.RESOURCE_EXHAUSTED), (15 * MIB, Code.INTERNAL)):
        streams = [raw.open(MODEL_INFER) for _ in range(100)]
        for end, data in ((False, struct.pack(">BI", 0, claimed) + b"short"), (True, b"")):
            for stream in streams:
                raw.send(stream, data, end=end)
        assert {(await stream.ended()).code for stream in streams} == {code}


async def bombs(_client, raw, _upstream):
    bomb = frame(gzip.compress(bytes(192 * MIB), 1), 1)
    for path in (MODEL_INFER, ECHO):
        stream = await raw.call(path, bomb, GZIP).ended()
        assert stream.code == Code.RESOURCE_EXHAUSTED
        assert "decompressed" in stream.details.lower()


async def absurd_shapes(client, _raw, upstream):
    async def refuse(context):
        await context.read()
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "absurd")

    upstream.handlers[MODEL_INFER] = refuse
    huge = request_for()
    huge.inputs[0].shape[:] = [2**62, 2**62, -1]
    assert (await client.infer(huge)).details == "absurd"
    for name, fields in absurd_requests():
        result = await client.infer(field(1, b"m") + fields)
        assert (result.details, result.status) == ("absurd", "bypass"), name
    del upstream.handlers[MODEL_INFER]


async def unread_streams(_client, raw, upstream):
    """Uncounted, they would hold 4 MiB each. Each holds 2 MiB or more, so 16 at most may stay."""
    gate = Gate()
    ended = flood_after(upstream, lambda _context: gate.pass_through())
    async with RawClient(raw.address, auto_window_update=False) as deaf:
        for _ in range(64):
            deaf.open(FLOOD)
        await gate.reached(64)
        gate.open()
        await until(lambda: len(ended) >= 64 - 16)


async def unread_last_messages(_client, raw, upstream):
    """Each stream is ended for its bytes while a large message is on its way to the client.

    The message counts twice, and as little as 2 MiB of flood may follow: that must pass 32 MiB.
    """

    async def large_message(context):
        await context.write(bytes(15 * MIB + MIB // 4))
        await until(lambda: stream.data)

    ended = flood_after(upstream, large_message)
    async with RawClient(raw.address, auto_window_update=False) as deaf:
        deaf.h2.set_local_window_size(1 << 30)
        for count in range(1, 13):
            stream = deaf.open(FLOOD)
            await until(lambda count=count: len(ended) == count)


def flood_after(upstream, prelude):
    """Returns a list that grows as calls end. A write that is cut off does not always cancel."""
    ended = []

    async def flood(context):
        try:
            await prelude(context)
            while True:
                await context.write(bytes(256 << 10))
        finally:
            ended.append(context)

    upstream.handlers[FLOOD] = flood
    return ended


@pytest.mark.parametrize(
    "send",
    [
        malformed_protobuf,
        lying_prefixes,
        bombs,
        absurd_shapes,
        unread_streams,
        unread_last_messages,
    ],
)
async def test_bad_input_is_answered_in_bounded_memory(upstream, listener, send):
    """A process for each: what one frees in one thread's heap, the next cannot use in another's."""
    process = GatewayProcess(
        "--upstream",
        upstream.address,
        "--model",
        "m",
        config={"limits": LIMITS, "listener": listener},
    )
    try:
        await asyncio.to_thread(process.start)
        async with AsyncClient(process.address) as client, RawClient(process.address) as raw:
            await client.infer()
            idle = peak_memory(process)
            await send(client, raw, upstream)
            assert (await client.infer()).status == "hit"
            assert peak_memory(process) - idle < HEADROOM
        assert "Traceback" not in process.log
    finally:
        await asyncio.to_thread(process.close)
