"""Normalisation: each step, what it leaves alone, and what goes upstream."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from infercache.config.reuse import Normalize
from infercache.protocol.kserve.normalize import normalized
from infercache.protocol.kserve.request import read_request
from infercache_protos import inference
from loadtest.testbed.calls import infer_request
from tests.support.harness import Harness, either_encoding
from tests.support.scripted import ScriptedModel, ScriptedUpstream

pytestmark = pytest.mark.both_front_ends

STEPS = ["nfc", "trim", "collapse_spaces", "casefold"]


def texts(*elements):
    return np.array([e if isinstance(e, bytes) else e.encode() for e in elements], object)


def message(typed=False, id="mine", **inputs):
    return infer_request("m", inputs, typed=typed, id=id).SerializeToString()


def rewritten(request, **how):
    return normalized(read_request(request), Normalize.model_validate(how))


@either_encoding
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["nfc"], " Caf\u00e9 \t\nStraße "),
        (["trim"], "Cafe\u0301 \t\nStraße"),
        (["collapse_spaces"], " Cafe\u0301 Straße "),
        (["casefold"], " cafe\u0301 \t\nstrasse "),
        (STEPS, "caf\u00e9 strasse"),
    ],
)
def test_text_steps_spare_what_is_not_utf8(steps, expected, typed):
    request = message(typed, x=texts(" Cafe\u0301 \t\nStraße ", b" A\xff ", ""))
    assert rewritten(request, text=steps) == message(typed, x=texts(expected, b" A\xff ", ""))


@pytest.mark.parametrize(
    ("dtype", "typed"), [("f2", False), ("f4", False), ("f8", False), ("f4", True), ("f8", True)]
)
def test_rounding(dtype, typed):
    kept = [np.nan, np.inf, -np.inf, np.finfo(dtype).max]
    before = np.array([1.2345, -0.0, -0.001, *kept], dtype)
    after = np.array([1.23, 0.0, 0.0, *kept], dtype)
    assert rewritten(message(typed, x=before), round=2) == message(typed, x=after)


@given(st.lists(st.floats(1e11, 1e18), min_size=1, max_size=50), st.integers(5, 15))
def test_a_float_too_large_for_the_decimals_keeps_its_bits(values, decimals):
    assert rewritten(message(x=np.array(values)), round=decimals) is None


@either_encoding
def test_only_the_named_inputs_and_fitting_datatypes_change(typed):
    rest = {"y": texts("B"), "z": np.array([0.55], "f4"), "n": np.array([65], "u1")}
    request = message(typed, x=texts("A"), **rest)
    how = {"text": STEPS, "round": 0, "inputs": ["x", "n"]}
    assert rewritten(request, **how) == message(typed, x=texts("a"), **rest)


@pytest.mark.parametrize("datatype", ["BYTES", "FP32"])
def test_malformed_tensors_are_left_for_the_upstream(datatype):
    request = inference.ModelInferRequest(raw_input_contents=[b"\x09\0\0\0A"])
    request.inputs.add(name="x", datatype=datatype, shape=[1])
    assert rewritten(request.SerializeToString(), text=STEPS, round=1) is None


@given(
    text=st.text() | st.text(" \t\u2000aJİẞǰᾼΐ\u0301\u0307\u0323\u0345"),
    steps=st.sets(st.sampled_from(STEPS)),
    seed=st.integers(0, 1 << 30),
    dtype=st.sampled_from(["f2", "f4", "f8"]),
    decimals=st.integers(0, 15),
)
def test_normalising_twice_changes_nothing_more(text, steps, seed, dtype, decimals):
    rng = np.random.default_rng(seed)
    floats = (rng.uniform(-1, 1, 500) * 10 ** rng.uniform(-8, 4, 500)).astype(dtype)
    request, how = message(x=texts(text), y=floats), {"text": steps, "round": decimals}
    assert rewritten(rewritten(request, **how) or request, **how) is None


@pytest.mark.parametrize("how", [{}, {"text": ["upper"]}, {"round": -1}, {"inputs": ["x"]}])
def test_settings_that_make_no_sense_are_refused(how):
    with pytest.raises(ValidationError):
        Normalize.model_validate(how)


@either_encoding
async def test_the_normalised_request_is_what_goes_upstream(typed):
    rule = {"normalize": {"text": ["trim", "casefold"]}}
    async with ScriptedUpstream() as upstream, Harness(upstream, rule=rule) as harness:
        for text, status, via in [
            (" Hello", "miss", "normalize"),
            ("HELLO ", "hit", "normalize"),
            ("hello", "hit", None),
        ]:
            result = await harness.infer(message(typed, id=text, x=texts(text)))
            assert (result.status, result.trailers.get("infercache-via")) == (status, via)
            assert result.reply.id == text
        (call,) = upstream.inferences
        assert call.message == message(typed, id=" Hello", x=texts("hello"))


async def test_rows_are_cut_from_the_normalised_request():
    def echo(request, _weights):
        output = {"name": "y", "datatype": "BYTES", "shape": request.inputs[0].shape}
        return inference.ModelInferResponse(
            outputs=[output], raw_output_contents=request.raw_input_contents
        )

    async with ScriptedUpstream() as upstream:
        upstream.models["m"] = ScriptedModel(config={"max_batch_size": 8}, compute=echo)
        rule = {"rows": True, "normalize": {"text": ["casefold"]}}
        async with Harness(upstream, rule=rule) as harness:
            await harness.infer(message(x=texts("a")))
            result = await harness.infer(message(x=texts("B", "A", "b")))
    parse = inference.ModelInferRequest.FromString
    assert parse(upstream.inferences[-1].message) == parse(message(x=texts("b")))
    assert result.output == b"\1\0\0\0b\1\0\0\0a\1\0\0\0b"
    assert (result.status, result.trailers["infercache-via"]) == ("partial", "normalize,rows")
    assert result.trailers["infercache-rows-hit"] == "1"
