"""A sequence or shared memory is found in a REST body, however the JSON is written."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.rest.ties import IN_DOUBT, NO_TIES, Ties, ties_of
from loadtest.testbed.calls import set_parameters
from tests.support.harness import request_for

REGION = {"shared_memory_region": "r"}
TENSOR = {"name": "x", "datatype": "BYTES", "shape": [1], "data": ["a"]}


def body_of(tensor=(), **fields):
    return json.dumps({"inputs": [TENSOR | dict(tensor)], **fields}).encode()


def over_grpc(**parameters):
    set_parameters(request := request_for(), parameters)
    return Ties(read_request(request.SerializeToString()).envelope.sequence)


@pytest.mark.parametrize(
    "parameters",
    [{"sequence_id": 7}, {"sequence_id": "7"}, {"sequence_id": "é"}, {"sequence_end": True}],
)
def test_a_sequence_is_named_as_over_grpc(parameters):
    assert ties_of(body_of(parameters=parameters)) == over_grpc(**parameters) != NO_TIES


@pytest.mark.parametrize("odd", [None, 1.5, [1], 2**64 - 1, 2**70, "\ud800"], ids=ascii)
def test_an_odd_id_is_still_a_sequence(odd):
    assert ties_of(body_of(parameters={"sequence_id": odd})).sequence is not None


def test_shared_memory_in_an_input_or_an_output_wins_over_a_sequence():
    outputs = [{"name": "y", "parameters": REGION}]
    for body in (
        body_of({"parameters": REGION}),
        body_of(outputs=outputs, parameters={"sequence_id": 7}),
    ):
        assert ties_of(body).affinity("client") == b"client"


@given(st.sets(st.integers(0, 19)), st.booleans())
def test_escapes_hide_nothing(places, upper):
    def respelled(body, word):
        escape = "\\u%04X" if upper else "\\u%04x"
        letters = (escape % ord(c) if at in places else c for at, c in enumerate(word))
        return body.replace(word.encode(), "".join(letters).encode())

    sequence = respelled(body_of(parameters={"sequence_id": 7}), "sequence_id")
    assert ties_of(respelled(sequence, "parameters")) == over_grpc(sequence_id=7)
    assert ties_of(respelled(body_of({"parameters": REGION}), *REGION)).shared_memory


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_nor_does_an_encoding(encoding):
    text = body_of(parameters={"sequence_id": 7}).decode()
    assert ties_of(text.encode(encoding)) == over_grpc(sequence_id=7)


def test_nor_do_repeated_keys_raw_bytes_or_nan():
    body = b'{"parameters":{},"inputs":[{"data":["\xff",NaN]}],"parameters":%b}'
    assert ties_of(body % b'{"sequence_id":7,"sequence_id":8}') == over_grpc(sequence_id=7)


@pytest.mark.parametrize(
    "body",
    [
        body_of(),
        b"not JSON",
        body_of({"data": ['"sequence_id": 7', "shared_memory_region"]}),
        body_of({"name": "sequence_ids", "parameters": {"sequence_id": 7}}),
        body_of(parameters={"sequence_length": 7, **REGION}),
        b'["sequence_id"]',
    ],
)
def test_those_words_elsewhere_tie_nothing(body):
    assert ties_of(body) == NO_TIES
    assert NO_TIES.affinity("client") is None


def test_binary_tensors_are_not_read():
    plain, tied = body_of(), body_of(parameters={"sequence_id": 7})
    assert ties_of(plain + tied, len(plain)) == ties_of(tied, 0) == NO_TIES
    assert ties_of(tied + b"\xff\0", len(tied)) == over_grpc(sequence_id=7)


def test_a_large_body_is_read_without_its_tensors(monkeypatch):
    body = body_of({"data": [0.5] * 500_000}, parameters={"sequence_id": 7})
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda s, **how: parsed.append(s) or loads(s, **how))
    assert ties_of(body) == over_grpc(sequence_id=7)
    assert len(*parsed) < 200


@pytest.mark.parametrize("body", [b'{"sequence_id', b"[" * 100_000 + b'"sequence_id"'], ids=len)
def test_a_body_that_may_have_one_but_cannot_be_read_keeps_to_its_client(body):
    assert ties_of(body) == IN_DOUBT
    assert IN_DOUBT.affinity("client") == b"client"
