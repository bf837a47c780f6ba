"""Large requests of real use stay cacheable; those too costly to parse are still routed."""

import pytest

from infercache.protocol.kserve.request import read_request
from infercache_protos import inference


def typed(shape, **contents):
    request = inference.ModelInferRequest(model_name="m")
    request.inputs.add(name="x", shape=shape, contents=contents)
    return request


def read(request):
    return read_request(request.SerializeToString())


@pytest.mark.parametrize(
    ("field", "element", "count"),
    [("fp32", 0.5, 1_000_000), ("int64", 70_000, 1_000_000), ("bytes", b"some text", 50_000)],
)
def test_a_large_typed_tensor_may_be_cached(field, element, count):
    assert read(typed([count], **{f"{field}_contents": [element] * count})).bypass is None


@pytest.mark.parametrize(
    "absurd",
    [
        lambda: typed([1] * 70_000),
        lambda: typed([1], bytes_contents=[b""] * 70_000),
        lambda: typed([1], int64_contents=[0] * 1_100_000),
        lambda: typed([1], fp64_contents=[0.5] * 1_100_000),
    ],
)
def test_a_costly_one_keeps_only_its_model_and_sequence(absurd):
    request = absurd()
    request.parameters["sequence_id"].int64_param = 7
    envelope = read(request).envelope
    assert (envelope.bypass, envelope.model_name) == ("too-large", "m")
    assert envelope.sequence and not envelope.parsed.inputs
