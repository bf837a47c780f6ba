"""perf_analyzer's input data and grpcurl's JSON, with the model given by `--model`."""

import json

import pytest

from infercache.cli.perf_analyzer import request_of
from infercache.errors import ConfigError
from infercache_protos import admin
from tests.cli.test_capacity_commands import harness, record, run  # noqa: F401

# ruff: noqa: F811


def tensor(given, datatype="INT8", shape=(-1,), name="x", **described):
    inputs = [{"name": "x", "datatype": datatype, "shape": shape}]
    model = admin.DescribeModelResponse(metadata={"inputs": inputs}, **described)
    request = request_of("f:1", {name: given}, model)
    return list(request.inputs[0].shape), request.raw_input_contents[0]


def test_a_shape_comes_from_the_file_the_model_or_the_count():
    assert tensor([1, 2, 3, -1], shape=[2, -1]) == ([2, 2], b"\1\2\3\xff")
    assert tensor({"b64": "AQI=", "shape": [2, 1]}, shape=[-1, -1]) == ([2, 1], b"\1\2")
    assert tensor({"content": {"b64": "AQI="}}, shape=[-1, 2], is_batched=True) == ([1, 2], b"\1\2")
    assert tensor([1, 2], shape=[2], is_batched=True, shape_tensors=["x"]) == ([2], b"\1\2")


@pytest.mark.parametrize(
    ("given", "model", "words"),
    [
        ([[1]], {}, "flatten the list"),
        ([1.5], {}, "has 1.5, which is not INT8"),
        ([True], {}, "has true, which is not INT8"),
        ([300], {}, "out of range for INT8"),
        ([1e99], {"datatype": "FP32"}, "out of range for FP32"),
        ([1], {"datatype": "BF16"}, "must be given as b64"),
        ("text", {"datatype": "BYTES"}, "must be a list"),
        ({"b64": "a!"}, {}, "must be base64"),
        ({"b64": "aGk="}, {"datatype": "BYTES"}, "whole BYTES elements"),
        ({"b64": "AQ=="}, {"datatype": "INT32"}, "whole INT32 elements"),
        ({"content": [1], "shapes": [1]}, {}, "unknown key 'shapes'"),
        ({"content": [1], "shape": [1, 1]}, {}, "does not fit the model's"),
        ({"content": [1], "shape": [-1]}, {}, "whole numbers"),
        ([1, 2, 3], {"shape": [2]}, r"has 3 elements, but shape \[2\] needs 2"),
        ([1], {"shape": [-1, -1]}, 'give "content" and "shape"'),
        ([1], {"name": "xx"}, "no input 'xx'"),
        ([1], {"name": "model"}, "'x' is missing"),
    ],
)
def test_a_bad_input_is_named(given, model, words):
    with pytest.raises(ConfigError, match=f"^f:1: .*{words}"):
        tensor(given, **model)


async def test_input_data_needs_a_model_that_the_gateway_knows(run):
    text = json.dumps({"data": [{"x": [1]}]})
    assert "needs --model" in (await run("warm", "-", input=text)).stderr
    result = await run("warm", "-", "--model=absent", input=text)
    assert (result.exit_code, "no model is named 'absent'" in result.stderr) == (1, True)
    result = await run("pin", "-", "--model=m", input=json.dumps({"data": [[{}, {}], [{}]]}))
    assert (result.exit_code, "holds 3 requests" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["warm", "pin"])
async def test_grpcurls_json_takes_its_model_from_the_flag(run, harness, command):
    assert (await run(command, "-", "--model=m", input=record(model=""))).exit_code == 0
    assert (await harness.infer()).status == "hit"
    assert ": hit" in (await run("explain", "-", "--model=m", input=record())).stdout
    result = await run(command, "-", "--model=n", input=record())
    assert result.exit_code and "model_name is 'm', but the command names 'n'" in result.stderr
