"""A miss and a hit both equal Triton's own reply."""

import grpc
import numpy as np
import pytest
import tritonclient.grpc as tritonclient
from tritonclient.utils import triton_to_np_dtype

from loadtest.testbed.calls import infer_request, unseen
from tests.triton.models import DATATYPES


def edge_values(datatype):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if datatype == "BYTES":
        values = [b"", b"\x00\xff\x00", "naïve".encode(), b"x" * 300]
    elif datatype == "BOOL":
        values = [True, False, False, True]
    elif dtype.kind == "f":
        values = [-0.0, np.nan, -np.inf, np.finfo(dtype).smallest_subnormal]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    return np.array(values, dtype).reshape(2, 2)


def assert_miss_then_hits(direct, cached, request):
    for request.id, status in [("first", "miss"), ("sécond" * 40, "hit"), ("", "hit")]:
        outcome = cached.infer(request)
        assert outcome.answer == direct.infer(request).answer
        assert (outcome.status, outcome.reply.id) == (status, request.id)


@pytest.mark.parametrize(
    ("datatype", "encoding"),
    [(d, e) for d in DATATYPES for e in ("raw", "typed") if (d, e) != ("FP16", "typed")],
)
def test_every_datatype_with_the_callers_id(direct, cached, datatype, encoding):
    array = edge_values(datatype)
    request = infer_request("echo", {f"in_{datatype}": array}, typed=encoding == "typed")
    np.testing.assert_array_equal(direct.infer(request).output(f"out_{datatype}"), array)
    assert_miss_then_hits(direct, cached, request)


def test_bf16(direct, cached):
    # numpy has no such type, so its bits are written as UINT16.
    request = infer_request("echo", {"in_BF16": edge_values("UINT16")})
    request.inputs[0].datatype = "BF16"
    assert direct.infer(request).reply.raw_output_contents == request.raw_input_contents
    assert_miss_then_hits(direct, cached, request)


def test_typed_fp16_is_refused_even_when_the_raw_form_is_cached(direct, cached):
    inputs = {"in_FP16": np.float16([[1, 2], [3, 4]])}
    assert cached.infer(infer_request("echo", inputs)).status == "miss"
    request = infer_request("echo", inputs, typed=True)
    expected = direct.infer(request)
    assert expected.code == grpc.StatusCode.INVALID_ARGUMENT
    assert cached.infer(request).answer == expected.answer


def test_a_hit_names_its_tier_and_age(cached):
    request = infer_request("double", {"x": unseen()})
    assert "infercache-tier" not in cached.infer(request).trailers
    trailers = cached.infer(request).trailers
    assert trailers["infercache-tier"] == "local"
    assert trailers["infercache-age"].isdigit()


def test_an_ensemble_is_cached(direct, cached):
    assert_miss_then_hits(direct, cached, infer_request("around_double", {"x": unseen()}))


def test_no_version_means_the_numerically_highest(direct, cached):
    x = unseen()
    for version, factor, status in [("", 10, "miss"), ("2", 2, "miss"), ("10", 10, "hit")]:
        request = infer_request("versioned", {"x": x}, version=version)
        outcome = cached.infer(request)
        assert (outcome.status, outcome.answer) == (status, direct.infer(request).answer)
        assert outcome.output("y").tolist() == (x * factor).tolist()


def test_an_unmodified_tritonclient_program(triton, gateway):
    x = unseen()
    tensor = tritonclient.InferInput("x", x.shape, "INT32").set_data_from_numpy(x)
    before = triton.executions("double")
    with tritonclient.InferenceServerClient(gateway.address) as client:
        assert client.is_model_ready("double")
        for number in range(5):
            result = client.infer("double", [tensor], request_id=str(number), client_timeout=30)
            assert result.as_numpy("y").tolist() == (x * 2).tolist()
            assert result.get_response().id == str(number)
    assert triton.executions("double") - before == 1


def test_12_megabytes_each_way(direct, cached):
    image = np.random.default_rng(0).random((3000, 1000), np.float32)
    request = infer_request("echo", {"in_FP32": image})
    expected = direct.infer(request)
    assert len(expected.reply.raw_output_contents[0]) == 12_000_000
    calls = [("miss", []), ("hit", []), ("bypass", [("cache-control", "no-store")])]
    for status, metadata in calls:
        outcome = cached.infer(request, metadata=metadata)
        same = outcome.answer == expected.answer  # Keeps pytest from printing 12 MB.
        assert (outcome.status, same) == (status, True), outcome.details


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_and_plain_requests_share_an_entry(direct, cached, compression):
    # Repetitive, because gRPC sends a message plain if compressing does not shrink it.
    request = infer_request("double", {"x": np.tile(unseen(), 10_000)})
    expected = direct.infer(request)
    for status, used in [("miss", compression), ("hit", compression), ("hit", None)]:
        outcome = cached.infer(request, compression=used)
        assert (outcome.status, outcome.answer) == (status, expected.answer)
