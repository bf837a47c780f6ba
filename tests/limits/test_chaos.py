"""Bad neighbours and a failing fleet, all at once, beside one well-behaved client."""

import asyncio
import random

import pytest
from grpc import StatusCode

from loadtest.testbed.wire import Wire
from tests.support.harness import AsyncClient, Harness, request_for
from tests.support.internals import set_seconds
from tests.support.scripted import Gate, ScriptedUpstream, until

LIMITS = {"queued_fills": 64, "message_size": "2MiB", "bytes_in_flight": "16MiB"}
RULES = [{"match": "text", "normalize": {"text": ["nfc"]}}, {"match": "*"}]


class Server(ScriptedUpstream):
    """`hung` never answers, and `wordy` fails at length."""

    def __init__(self):
        super().__init__(["healthy", "hung", "wordy", "text"])

    async def _model_infer(self, request, context):
        if request.model_name == "hung":
            await Gate().pass_through()
        if request.model_name == "wordy":
            await context.abort(StatusCode.INTERNAL, "e" * 70_000)
        return await super()._model_infer(request, context)


class Neighbours:
    """Each method is one kind of trouble. None waits for the trouble to pass."""

    def __init__(self, client, dice):
        self.client, self.dice, self.calls = client, dice, []

    def send(self, model, size=8, **options):
        request = request_for(self.dice.randbytes(size), model=model)
        self.calls.append(self.client.infer(request, **options))

    def flood_the_hung_model(self):
        for _ in range(self.dice.randrange(20, 80)):
            self.send("hung")

    def send_large_calls_to_the_hung_model(self):
        for _ in range(4):
            self.send("hung", 1 << 20)

    def burst_with_short_deadlines(self):
        for _ in range(20):
            self.send(self.dice.choice(["hung", "text"]), timeout=0.01)

    def leave(self):
        for call in self.calls:
            call.cancel()

    def send_huge_headers(self):
        self.send("healthy", metadata=[(name, "h" * 17_000) for name in ("x-a", "x-b")])

    def send_a_huge_message(self):
        self.send("healthy", 3 << 20)

    def draw_a_huge_error(self):
        self.send("wordy")

    def send_tangled_accents(self):
        text = ("a" + "\u0301\u0323" * 100_000).encode()
        request = request_for(len(text).to_bytes(4, "little") + text, model="text")
        request.inputs[0].datatype, request.inputs[0].shape[:] = "BYTES", [1]
        self.calls.append(self.client.infer(request))


TROUBLES = [act for name, act in vars(Neighbours).items() if name != "send" and name[0] != "_"]


async def poll_until_one_is_lost(harness, monkeypatch):
    """On a stalled machine, a poll can lose both."""
    with monkeypatch.context() as patch:
        set_seconds(patch, "poll's patience", 0.3)
        while sum(replica.reachable for replica in harness.replicas()) != 1:
            await harness.poll()


@pytest.mark.parametrize("seed", [1, 2])
async def test_a_well_behaved_client_of_a_healthy_model_sees_no_failure(seed, monkeypatch):
    dice = random.Random(seed)
    async with (
        Server() as server,
        Wire(server.address) as wire,
        Harness(wire, server, limits=LIMITS, models=RULES) as harness,
        AsyncClient(harness.gateway.address) as other,
    ):
        neighbours, sent = Neighbours(other, dice), []
        for number, trouble in enumerate(dice.sample(TROUBLES * 4, 4 * len(TROUBLES))):
            trouble(neighbours)
            await asyncio.sleep(0)  # a task that is cancelled before it starts leaves its call open
            if number == 8:
                wire.freeze()
            data = b"%d" % (number if 8 <= number <= 12 else dice.randrange(8))
            sent.append((data, harness.infer(request_for(data, model="healthy"))))
            if number == 24:
                wire.thaw()
                await harness.poll()
            if number == 12:
                await poll_until_one_is_lost(harness, monkeypatch)
            if not 8 <= number < 12:  # until then, a call may be held on the frozen replica
                await until(lambda: all(call.done() for _, call in sent))
        assert [call.result().output for _, call in sent] == [b"w1:" + data for data, _ in sent]
        assert harness.counted("miss", "overloaded", model="hung")
        neighbours.leave()
        await until(lambda: harness.fills_in_flight() <= 4)
