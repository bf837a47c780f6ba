"""Replies, errors and the routes other than inference, as REST clients expect them."""

import base64
import json
import struct

import numpy as np
import pytest

from infercache.protocol.kserve.rest import messages
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.errors import write_error
from infercache.protocol.kserve.rest.infer_reply import Form, write_infer
from infercache.protocol.kserve.rest.infer_request import read_infer
from infercache.protocol.status import Code
from infercache_protos import inference
from tests.support.rest_json import one_input

TRITON, OTHER = Dialect.TRITON, Dialect.OTHER


def reply_of(datatype, count, raw):
    reply = inference.ModelInferResponse(model_name="m", raw_output_contents=[raw])
    reply.outputs.add(name="y", datatype=datatype, shape=[count])
    return reply.SerializeToString()


def written(reply, dialect=TRITON):
    body, header_length = write_infer(reply, Form(dialect, False))
    assert header_length is None
    return json.loads(body.decode("utf-8", "surrogateescape"))


@pytest.mark.parametrize("count", [1, 100, 40_000])
@pytest.mark.parametrize(
    ("dialect", "datatype", "raw", "value"),
    [
        (TRITON, "FP32", struct.pack("<f", 0.1), 0.10000000149011612),
        (TRITON, "FP32", struct.pack("<f", -0.0), -0.0),
        (TRITON, "FP32", b"\1\0\x80\x7f", np.nan),
        (TRITON, "FP64", struct.pack("<d", -np.inf), -np.inf),
        (TRITON, "UINT64", b"\xff" * 8, 2**64 - 1),
        (TRITON, "INT64", bytes(7) + b"\x80", -(2**63)),
        (TRITON, "BOOL", b"\2", True),
        (TRITON, "BYTES", b'\3\0\0\0\xff"\n', '\udcff"\n'),
        (OTHER, "FP32", struct.pack("<f", np.nan), None),
        (OTHER, "FP16", struct.pack("<e", 0.1), 0.0999755859375),
    ],
)
def test_an_element_is_written_exactly(dialect, datatype, raw, value, count):
    (output,) = written(reply_of(datatype, count, raw * count), dialect)["outputs"]
    assert list(map(repr, output["data"])) == [repr(value)] * count


@pytest.mark.parametrize(
    ("dialect", "reply", "why"),
    [
        (TRITON, reply_of("FP16", 1, b"ab"), 'output "y" is FP16'),
        (OTHER, reply_of("BF16", 1, b"ab"), 'output "y" is BF16'),
        (OTHER, reply_of("BYTES", 1, b"\1\0\0\0\xff"), 'output "y" is not UTF-8'),
        (TRITON, reply_of("BYTES", 1, b"\2\0\0\0a"), "does not fit its shape"),
        (TRITON, reply_of("INT8", 2, b"a"), "does not fit its shape"),
        (TRITON, reply_of("INT9", 1, b"a"), "unknown datatype"),
        (TRITON, reply_of("INT8", 1, b"a") + b"\x32\0", "one raw tensor for each"),
        (TRITON, b"\xff", "not a ModelInferResponse"),
    ],
)
def test_a_reply_that_json_cannot_hold_is_an_error(dialect, reply, why):
    with pytest.raises(UntranslatableError, match=why):
        written(reply, dialect)


@pytest.mark.parametrize("unknown_field", [b"", b"\x78\1"])
def test_a_typed_reply_is_written_with_its_id_and_parameters(unknown_field):
    reply = inference.ModelInferResponse(model_name="m", model_version="2", id='é"')
    reply.parameters["done"].bool_param = False
    reply.outputs.add(name="y", datatype="INT16", shape=[2], contents={"int_contents": [1, -2]})
    text = reply.outputs.add(name="s", datatype="BYTES", contents={"bytes_contents": [b"a"]})
    text.parameters["content_type"].string_param = "str"
    assert written(reply.SerializeToString() + unknown_field, OTHER) == {
        "id": 'é"',
        "model_name": "m",
        "model_version": "2",
        "parameters": {"done": False},
        "outputs": [
            {"name": "y", "datatype": "INT16", "shape": [2], "data": [1, -2]},
            {
                "name": "s",
                "datatype": "BYTES",
                "shape": [],
                "parameters": {"content_type": "str"},
                "data": ["a"],
            },
        ],
    }


@pytest.mark.parametrize(
    ("dialect", "by_default", "outputs", "tail"),
    [
        (TRITON, True, {}, b"ab"),
        (TRITON, True, {"a": None, "b": True}, b"b"),
        (TRITON, False, {"a": True, "b": False}, b"a"),
        (OTHER, True, {"a": None, "b": False}, b"a"),
    ],
)
def test_the_caller_chooses_which_outputs_are_binary(dialect, by_default, outputs, tail):
    wanted = [
        {"name": name, "parameters": {} if binary is None else {"binary_data": binary}}
        for name, binary in outputs.items()
    ]
    rest = json.dumps({"outputs": wanted, "parameters": {"binary_data_output": by_default}})
    form = read_infer(one_input("INT8", [1], "[1]", rest[1:-1]), None, "m", "", dialect).form
    reply = inference.ModelInferResponse(raw_output_contents=[b"a", b"b"])
    for name in "ab":
        reply.outputs.add(name=name, datatype="INT8", shape=[1])
    body, header_length = write_infer(reply.SerializeToString(), form)
    assert body[header_length:] == tail
    for output in json.loads(body[:header_length])["outputs"]:
        name = output["name"]
        binary = {"parameters": {"binary_data_size": 1}}
        encoded = binary if name.encode() in tail else {"data": [ord(name)]}
        assert output == {"name": name, "datatype": "INT8", "shape": [1]} | encoded


@pytest.mark.parametrize(
    ("code", "message", "on_triton", "elsewhere"),
    [
        (Code.UNKNOWN, 'é"\udcff', 400, 500),
        (Code.DEADLINE_EXCEEDED, "late", 504, 504),
        (Code.RESOURCE_EXHAUSTED, "full", 429, 429),
        (Code.UNAVAILABLE, "This protocol is restricted, expecting header 'a'", 403, 403),
    ],
)
def test_an_error_has_its_servers_status(code, message, on_triton, elsewhere):
    for dialect, expected in ((TRITON, on_triton), (OTHER, elsewhere)):
        status, body = write_error(code, message, dialect)
        assert (status, json.loads(body)) == (expected, {"error": message})


def test_a_load_carries_its_config_and_files():
    given = {"config": "{}", "file:1/w": base64.encodebytes(b"\xff" * 99).decode(), "all": True}
    body = json.dumps({"parameters": given}).encode()
    request = inference.RepositoryModelLoadRequest.FromString(
        messages.control_request(body, "m", "triton")
    )
    assert request.model_name == "m"
    assert request.parameters["config"].string_param == "{}"
    assert request.parameters["file:1/w"].bytes_param == b"\xff" * 99
    assert request.parameters["all"].bool_param


def test_kserve_takes_the_models_name_in_another_field():
    assert messages.control_request(b"", "m", "kserve") == b"\x0a\1m"
    assert messages.control_request(b"", "m", "mlserver") == b"\x12\1m"


@pytest.mark.parametrize(
    ("body", "server", "why"),
    [
        (b'{"parameters":{"file:1/w":"a!"}}', "triton", "is not base64"),
        (b'{"parameters":{"config":{}}}', "triton", "must be a string"),
        (b'{"parameters":{"a":"b"}}', "kserve", "cannot reach"),
        (b'{"parameters":NaN}', "triton", "not valid JSON"),
    ],
)
def test_a_load_with_no_one_meaning_is_refused(body, server, why):
    with pytest.raises(UntranslatableError, match=why):
        messages.control_request(body, "m", server)


def test_an_index_may_ask_for_ready_models():
    assert messages.index_request(b"") == b""
    assert inference.RepositoryIndexRequest.FromString(
        messages.index_request(b'{"ready":true}')
    ).ready


def test_mlservers_metadata_keeps_the_parameters_of_its_tensors():
    tensor = inference.ModelInferResponse.InferOutputTensor(name="x", datatype="BYTES", shape=[-1])
    tensor.parameters["content_type"].string_param = "str"
    reply = b"\x22" + bytes([tensor.ByteSize()]) + tensor.SerializeToString()
    assert json.loads(messages.write_model_metadata(reply, OTHER))["inputs"] == [
        {"name": "x", "datatype": "BYTES", "shape": [-1], "parameters": {"content_type": "str"}}
    ]
