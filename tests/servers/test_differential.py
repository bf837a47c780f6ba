"""Whatever is asked, each server and the gateway in front of it give the same answer."""

import json
import random
from collections import Counter

import grpc
import numpy as np

from loadtest.testbed.calls import infer_request, set_parameters, unseen

CASES = 250
PARAMETERS = [{}, {}, {"a": 1}, {"a": "1"}, {"a": True}, {"a": 1, "b": "c"}, {"b": "c", "a": 1}]
OUTPUTS = [(), (), ("y",), ("seen",), ("y", "seen"), ("seen", "y")]
METADATA = [(), (), [("x-tenant", "a")], [("x-tenant", "b")], [("authorization", "Bearer a")]]
FAULTS = {
    "unknown model": lambda r: setattr(r, "model_name", r.model_name + "-absent"),
    "unknown version": lambda r: setattr(r, "model_version", "7"),
    "wordy version": lambda r: setattr(r, "model_version", "newest"),
    "unknown output": lambda r: r.outputs.add(name="absent"),
    "unknown input": lambda r: setattr(r.inputs[0], "name", "absent"),
    "unknown datatype": lambda r: setattr(r.inputs[0], "datatype", "INT33"),
    "other datatype": lambda r: setattr(r.inputs[0], "datatype", "UINT32"),
    "shape too large": lambda r: r.inputs[0].shape.append(3),
    "negative shape": lambda r: r.inputs[0].shape.append(-1),
    "no inputs": lambda r: r.ClearField("inputs"),
    "repeated input": lambda r: r.inputs.append(r.inputs[0]),
    "spare raw tensor": lambda r: r.raw_input_contents.append(b"abc"),
    "no raw tensors": lambda r: r.ClearField("raw_input_contents"),
    "spare typed element": lambda r: r.inputs[0].contents.int_contents.append(1),
    "empty parameter": lambda r: r.parameters.get_or_create("empty"),
}


def valid_request(chance, model):
    """Few choices for each part, so that many requests differ from an earlier one in just one."""
    x = np.arange(4, dtype=np.int32).reshape(chance.choice([(1, 4), (2, 2)]))
    inputs = [("x", x + chance.choice([0, 0, 1]))]
    if chance.random() < 0.2:
        inputs.insert(chance.randrange(2), ("extra", np.float32([chance.choice([0.0, -0.0])])))
    request = infer_request(
        model,
        dict(inputs),
        typed=chance.random() < 0.5,
        outputs=chance.choice(OUTPUTS),
        parameters=chance.choice(PARAMETERS),
    )
    if chance.random() < 0.15:
        set_parameters(request.inputs[0], {"note": chance.choice(["a", "b"])})
    return request


def comparable(outcome, request):
    """Where the caller gives no `id`, a server may invent one."""
    if outcome.reply is not None and not request.id:
        outcome.reply.ClearField("id")
    return outcome.answer


def test_generated_requests_get_the_servers_own_answer(kind, direct, cached):
    chance, tally = random.Random(20), Counter()
    for case in range(CASES):
        request, metadata = valid_request(chance, f"{kind}-scale"), chance.choice(METADATA)
        fault = chance.choice(list(FAULTS)) if chance.random() < 0.35 else None
        if fault:
            FAULTS[fault](request)
        request.id = chance.choice(["", f"case-{case}", "é" * 100 if fault is None else "x"])
        if kind == "mlserver":  # it copies the id into a trailer, which must be ASCII
            request.id = request.id.replace("é", "ee")
        expected = direct.infer(request, metadata=metadata)
        first, second = (cached.infer(request, metadata=metadata) for _ in range(2))
        story = f"case {case}, {fault}, {metadata}:\n{request}"
        assert comparable(first, request) == comparable(expected, request), story
        assert comparable(second, request) == comparable(expected, request), story
        if fault is None:
            assert (expected.code, second.status) == (grpc.StatusCode.OK, "hit"), story
        if expected.code != grpc.StatusCode.OK:
            assert "hit" not in (first.status, second.status), story
        tally[first.status if expected.code == grpc.StatusCode.OK else "error"] += 1
    assert min(tally["hit"], tally["miss"], tally["error"]) >= 5, tally


def test_typed_and_raw_callers_each_get_their_own_encoding(kind, direct, cached):
    x = unseen().reshape(2, 2)
    for status in ("miss", "hit"):
        for typed in (True, False):
            request = infer_request(f"{kind}-scale", {"x": x}, typed=typed, id=status)
            outcome = cached.infer(request)
            assert (outcome.status, outcome.answer) == (status, direct.infer(request).answer)
            assert bool(outcome.reply.raw_output_contents) == (kind == "triton" or not typed)


def test_no_caller_gets_the_entry_of_another_authorization(kind, cached):
    request = infer_request(f"{kind}-scale", {"x": unseen().reshape(2, 2)})
    for status in ("miss", "hit"):
        for token in ("Bearer a", "Bearer b", None):
            outcome = cached.infer(request, metadata=[("authorization", token)] if token else [])
            assert (outcome.status, json.loads(outcome.output("seen").item())[0]) == (status, token)
