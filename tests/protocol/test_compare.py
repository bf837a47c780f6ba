"""Which pairs of replies count as the same answer."""

import numpy as np
import pytest

from infercache.apis.opaque import OPAQUE_API, stored_form
from infercache.config.reuse import Tolerance
from infercache.protocol.kserve.compare import same_answer
from infercache_protos import inference

TYPES = {"FP32": np.float32, "FP16": np.float16, "INT32": np.int32}


def reply(datatype, values):
    data = np.array(values, TYPES[datatype]).tobytes()
    outputs = [{"name": "y", "datatype": datatype, "shape": [len(values)]}]
    message = inference.ModelInferResponse(outputs=outputs, raw_output_contents=[data])
    return message.SerializeToString()


@pytest.mark.parametrize(
    ("datatype", "one", "other", "tolerance", "same"),
    [
        ("FP32", [1, np.nan], [1.0005, np.nan], {}, True),
        ("FP32", [1], [1.005], {}, False),
        ("FP16", [1], [1.005], {}, True),
        ("FP32", [1], [1.005], {"rtol": 0.01}, True),
        ("FP32", [1], [1.00001], {"rtol": 0, "atol": 0}, False),
        ("FP32", [1], [np.nan], {}, False),
        ("FP32", [1], [1, 1], {}, False),
        ("INT32", [100000], [100001], {"rtol": 1}, False),
    ],
)
def test_only_floats_may_differ_and_only_so_far(datatype, one, other, tolerance, same):
    assert same_answer(reply(datatype, one), reply(datatype, other), Tolerance(**tolerance)) == same


@pytest.mark.parametrize(
    ("name", "is_quick"),
    [(b"content-encoding", False), (b"Content-Encoding", False), (b"Content-Language", True)],
)
def test_a_short_body_that_is_compressed_may_be_slow_to_compare(name, is_quick):
    assert OPAQUE_API.is_quick_to_compare(stored_form(name + b": a\r\n", b"short")) is is_quick
