"""Calls on ModelStreamInfer hit, and their replies keep the order and form that Triton gives."""

import itertools
import queue
import random
from collections import defaultdict

import grpc
import numpy as np
import pytest
import tritonclient.grpc as tritonclient

from loadtest.testbed.calls import TIMEOUT, Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess, wait_until
from tests.triton import models
from tests.triton.test_relay import BAD_REQUESTS

ORDINARY = ("double", "double", "around_double", "versioned", "opted_in", "by_position")
UNUSUAL = ("bad", "failing", "mute", "large")
DECOUPLED = ("one_by_one", "around_one_by_one")
SEQUENCES = itertools.count(1 << 40)
AS_STATUS = (("triton_grpc_error", "true"),)
VARIANTS = {"nghttp2": {}, "grpcio": {"listener": "grpcio"}, "workers": {"workers": 2}}

# Triton 2.51 can crash on a final flag that comes by itself while it is busy, so this model sends
# the flag with its last reply.
IN_PIECES = models.python_model(
    "in_pieces",
    models.X_TO_Y + "model_transaction_policy {decoupled: true}",
    """
    sender = request.get_response_sender()
    for element in inputs["x"][:-1]:
        sender.send(reply(y=np.array([element])))
    sender.send(reply(y=inputs["x"][-1:]), flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
)


def gateway_for(triton, rules, **settings):
    upstreams = {"default": {"addresses": [triton.address]}}
    return GatewayProcess(config={"upstreams": upstreams, "models": rules, **settings})


@pytest.fixture(scope="module")
def in_pieces(triton):
    triton.load(IN_PIECES)


@pytest.fixture(scope="module", params=VARIANTS)
def streaming(request, triton, in_pieces):
    rules = [
        {"match": "by_position", "cache": False},
        {"match": "opted_in", "streams": False},
        {"match": "*", "streams": True, "verify_every": "never"},
    ]
    with gateway_for(triton, rules, **VARIANTS[request.param]) as server:
        yield server


@pytest.fixture
def client(streaming):
    with Client(streaming.address) as client:
        yield client


class OpenStream:
    """A stream that the test writes to and reads from as it goes."""

    def __init__(self, client, timeout=TIMEOUT, metadata=()):
        self._requests = queue.SimpleQueue()
        self.send = self._requests.put
        requests = iter(self._requests.get, None)
        self.replies = client.stub.ModelStreamInfer(requests, timeout=timeout, metadata=metadata)

    def ask(self, request):
        self.send(request)
        return next(self.replies)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send(None)


def whole(client, requests, metadata=()):
    """Returns a stream's replies, code and message."""
    call = client.stub.ModelStreamInfer(iter(requests), timeout=TIMEOUT, metadata=metadata)
    replies = []
    try:
        for reply in call:
            replies.append(reply)
    except grpc.RpcError:
        pass
    return replies, call.code(), call.details() or ""


def calls(gateway, model, **labels):
    return gateway.metrics().total("infercache_requests_total", model=model, **labels)


def values(reply):
    return np.frombuffer(reply.infer_response.raw_output_contents[0], np.int32).tolist()


def stream_with_tritonclient(gateway, model, x, times):
    """Sends one input many times, and returns each result's id and output."""
    results = queue.SimpleQueue()
    tensor = tritonclient.InferInput("x", x.shape, "INT32").set_data_from_numpy(x)
    with tritonclient.InferenceServerClient(gateway.address) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        for number in range(times):
            client.async_stream_infer(model, [tensor], request_id=str(number))
        got = [results.get(timeout=TIMEOUT) for _ in range(times)]
    return [(each.get_response().id, each.as_numpy("y").tolist()) for each in got]


def test_fifty_streamed_calls_run_once_and_share_their_entry(triton, streaming, client):
    x, ran, counted = unseen(), triton.executions("double"), calls(streaming, "double")
    got = stream_with_tritonclient(streaming, "double", x, 50)
    assert got == [(str(number), (x * 2).tolist()) for number in range(50)]
    wait_until(lambda: calls(streaming, "double") - counted == 50, "every call to be counted")
    assert client.infer(infer_request("double", {"x": x}, id="unary")).status == "hit"
    assert triton.executions("double") - ran == 1


@pytest.mark.parametrize(("model", "runs", "relayed"), [("opted_in", 1, 0), ("double", 50, 50)])
def test_by_default_only_response_cache_turns_it_on(triton, model, runs, relayed):
    with gateway_for(triton, [{"match": "*", "verify_every": "never"}]) as gateway:
        ran = triton.executions(model)
        stream_with_tritonclient(gateway, model, unseen(), 50)
        assert triton.executions(model) - ran == runs
        assert calls(gateway, model) == 50
        assert calls(gateway, model, status="bypass", reason="stream") == relayed


def test_streams_false_overrules_response_cache(triton, client):
    request = infer_request("opted_in", {"x": unseen()})
    assert client.infer(request).status == "miss"
    ran = triton.executions("opted_in")
    assert len(client.stream([request] * 3)) == 3
    assert triton.executions("opted_in") - ran == 3


@pytest.mark.parametrize("model", DECOUPLED)
def test_a_decoupled_model_is_never_cached(triton, streaming, client, model):
    x, ran = unseen(), triton.executions("one_by_one")
    counted = calls(streaming, model, status="bypass", reason="decoupled")
    for _ in range(3):
        replies = client.stream([infer_request(model, {"x": x})])
        assert [values(reply)[0] for reply in replies] == x.tolist()
    assert triton.executions("one_by_one") - ran == 3
    wait_until(lambda: calls(streaming, model, status="bypass", reason="decoupled") - counted == 3)


def mixed_requests(chance, switch, sequence):
    """Makes a stream's requests. Few inputs are used, so that many of them repeat."""
    requests, stateful = [], chance.choice(["running_total", "around_total"])
    for number in range(chance.randint(1, 40)):
        x = np.arange(chance.randint(1, 3), dtype=np.int32) + chance.randint(0, 2)
        kind = chance.choice([*ORDINARY, *UNUSUAL, *["in_pieces", stateful] * 2])
        parameters = {"triton_enable_empty_final_response": True} if chance.random() < 0.2 else {}
        if kind == "bad":
            request = type(BAD_REQUESTS["no model"])()
            request.CopyFrom(chance.choice(list(BAD_REQUESTS.values())))
        elif kind in ("failing", "mute"):
            name = "fail_while" if kind == "failing" else "mute_while"
            request = infer_request("double", {"x": x}, parameters={name: str(switch)})
        elif kind == "large":
            request = infer_request("double", {"x": np.resize(x, 40_000)})
        elif kind == stateful:
            parameters["sequence_id"] = sequence
            request = infer_request(kind, {"x": x[:1]}, parameters=parameters)
        else:
            inputs = {"x": x, "z": x + 1} if kind == "by_position" else {"x": x}
            version = chance.choice(["", "2", "10"]) if kind == "versioned" else ""
            typed = chance.random() < 0.2
            request = infer_request(
                kind, inputs, parameters=parameters, version=version, typed=typed
            )
        request.id = (
            f"d{number}" if kind == "in_pieces" else chance.choice(["", "same", f"r{number}"])
        )
        requests.append(request)
    start, end = (
        infer_request(stateful, {"x": x[:1]}, parameters={"sequence_id": sequence, flag: True})
        for flag in ("sequence_start", "sequence_end")
    )
    return [start, *requests, end]


def as_promised(replies):
    """Groups replies by what Triton keeps in order: each decoupled request's, and all the rest."""
    groups = defaultdict(list)
    for reply in replies:
        response = reply.infer_response
        response.parameters.pop("sequence_id", None)  # each side has its own sequences
        groups[response.id if response.id.startswith("d") else ""].append(reply)
    return groups


def test_mixed_streams_are_answered_as_triton_answers_them(streaming, direct, client, switch):
    hits = calls(streaming, "double", status="hit")
    for seed in range(15):
        requests = mixed_requests(random.Random(seed), switch, next(SEQUENCES))
        # Triton 2.51 aborts if a decoupled model and another write to one stream at once.
        expected = direct.stream([each for each in requests if each.model_name == "in_pieces"])
        expected += direct.stream([each for each in requests if each.model_name != "in_pieces"])
        got = client.stream(mixed_requests(random.Random(seed), switch, next(SEQUENCES)))
        assert as_promised(got) == as_promised(expected), seed
    wait_until(lambda: calls(streaming, "double", status="hit") > hits, "some of them to hit")


@pytest.mark.parametrize("fault", ["unknown input", "unknown model"])
def test_under_triton_grpc_error_a_bad_request_fails_as_on_triton(direct, client, fault):
    """A model's own error is left to a scripted server, as Triton 2.51 can crash on it."""
    good = infer_request("double", {"x": unseen()}, id="good")
    requests = [good, BAD_REQUESTS[fault], good]
    assert whole(client, requests, AS_STATUS) == whole(direct, requests, AS_STATUS)


@pytest.mark.parametrize("slow", [{}, {"sequence_id": 5}], ids=["miss", "relayed"])
def test_a_hit_waits_its_turn_and_a_decoupled_reply_does_not(client, switch, slow):
    hit = infer_request("versioned", {"x": unseen()}, id="hit")
    parameters = {"wait_while": str(switch), **slow}
    with OpenStream(client) as stream:
        stream.ask(hit)
        stream.send(infer_request("double", {"x": unseen()}, parameters=parameters, id="slow"))
        stream.send(hit)
        free = infer_request("in_pieces", {"x": unseen()[:1]}, id="free")
        assert stream.ask(free).infer_response.id == "free"
        switch.unlink()
    assert [reply.infer_response.id for reply in stream.replies] == ["slow", "hit"]


def test_a_deadline_ends_a_stream_whose_miss_is_waiting(client, switch):
    request = infer_request("double", {"x": unseen()}, parameters={"wait_while": str(switch)})
    with OpenStream(client, timeout=0.1) as stream, pytest.raises(grpc.RpcError) as raised:
        stream.ask(request)
    assert raised.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_cancelled_stream_leaves_nothing_held(triton, streaming, client, switch):
    def held():
        metrics = streaming.metrics()
        return [metrics.total(f"infercache_{what}_in_flight") for what in ("calls", "bytes")]

    hit = infer_request("versioned", {"x": unseen()})
    with OpenStream(client) as stream:
        stream.ask(hit)
        stream.send(
            infer_request("double", {"x": unseen()}, parameters={"wait_while": str(switch)})
        )
        stream.send(hit)
        wait_until(lambda: held()[0] == 1 and held()[1] > 0, "the miss to be held")
        stream.replies.cancel()
    wait_until(lambda: held() == [0, 0], "the stream to be let go")


def test_only_if_cached_refuses_a_miss_and_the_stream_goes_on(triton, client):
    stored, absent = (infer_request("double", {"x": unseen()}, id=name) for name in "ab")
    client.infer(stored)
    ran = triton.executions("double")
    replies, code, _ = whole(client, [absent, stored], (("cache-control", "only-if-cached"),))
    assert [(each.infer_response.id, bool(each.error_message)) for each in replies] == [
        ("b", True),
        ("a", False),
    ]
    assert (code, triton.executions("double")) == (grpc.StatusCode.OK, ran)


def test_hits_behind_a_slow_request_are_held_within_a_bound(triton, switch):
    """They come to twice the gateway's limit, so it must stop reading until they can be sent."""
    rules, limits = [{"match": "*", "streams": True}], {"bytes_in_flight": "64MiB"}
    hit = infer_request("versioned", {"x": np.resize(unseen(), 1 << 18)})
    slow = infer_request("double", {"x": unseen()}, parameters={"wait_while": str(switch)})
    with gateway_for(triton, rules, limits=limits) as gateway, Client(gateway.address) as client:
        client.infer(hit)
        with OpenStream(client) as stream:
            for request in (slow, *[hit] * 128):
                stream.send(request)
        wait_until(lambda: calls(gateway, "versioned", status="hit") >= 8, timeout=5)
        assert calls(gateway, "versioned", status="hit") == 8
        switch.unlink()
        assert sum(not reply.error_message for reply in stream.replies) == 129
