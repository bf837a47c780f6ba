"""Past a bound on its elements, a message is cached whole or forwarded, with the reason."""

import numpy as np
import pytest

from infercache.config.reuse import Normalize, Tolerance
from infercache.protocol.digest import HASHES
from infercache.protocol.key import keyspace
from infercache.protocol.kserve.columns import BatchTooLargeError
from infercache.protocol.kserve.compare import same_answer
from infercache.protocol.kserve.key import describe_parts
from infercache.protocol.kserve.normalize import TooLargeToNormalizeError, normalized
from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.response import inspect_reply
from infercache.protocol.kserve.rows import TensorBatch, join_replies
from infercache.protocol.kserve.tensors import add_packed
from infercache.upstream.prefixes.prompt import prompt_of
from infercache_protos import inference
from loadtest.testbed.calls import infer_request
from tests.support.harness import Harness
from tests.support.scripted import ScriptedModel, ScriptedUpstream

HOW = {"text": ["nfc", "casefold"], "round": 0}


def message(x, typed=False, **more):
    return infer_request("m", {"x": x, **more}, typed=typed).SerializeToString()


def texts(text, count=1):
    return np.array([text.encode()] * count, object)


def reply(datatype, shape, raw, outputs=1):
    return inference.ModelInferResponse(
        outputs=[{"name": f"y{n}", "datatype": datatype, "shape": shape} for n in range(outputs)],
        raw_output_contents=[raw] * outputs,
    ).SerializeToString()


@pytest.mark.parametrize(
    ("request_of", "bound"),
    [
        (lambda n: message(texts("A" + "\u0301" * n)), 30),
        (lambda n: message(texts("A" + "\u0f73" * n)), 15),
        (lambda n: message(texts("É" * n)), 65536),
        (lambda n: message(texts("A" * (n - 9)), y=texts("A" * 9)), 256 << 10),
        (lambda n: message(texts("A", n)), 4096),
        (lambda n: message(texts("A", n), typed=True), 4096),
        (lambda n: message(np.full(n, 0.25, "f4")), 1 << 21),
        (lambda n: message(np.full(n, 0.25, "f4"), typed=True), 1 << 19),
    ],
)
def test_normalising_stops_just_past_each_bound(request_of, bound):
    how = Normalize.model_validate(HOW)
    assert normalized(read_request(request_of(bound)), how)
    with pytest.raises(TooLargeToNormalizeError):
        normalized(read_request(request_of(bound + 1)), how)


def test_an_image_does_not_count_as_text():
    image = np.array([b"\xff" * (1 << 20)], object)
    request = read_request(message(texts("A"), y=image))
    assert normalized(request, Normalize.model_validate(HOW)) == message(texts("a"), y=image)


async def test_a_flood_of_accents_is_cached_as_sent():
    request = message(texts("A" + "\u0301\u0323" * 100_000))
    async with (
        ScriptedUpstream() as upstream,
        Harness(upstream, rule={"normalize": HOW}) as harness,
    ):
        for status in ("miss", "hit"):
            result = await harness.infer(request)
            assert result.status == status
            assert result.trailers["infercache-reason"] == "too-large-to-normalize"
        assert [call.message for call in upstream.inferences] == [request]


@pytest.mark.parametrize(
    ("rows", "outputs", "statuses"),
    [(1025, 1, ["miss", "hit"]), (1024, 17, ["miss", "miss", "hit"])],
)
async def test_a_batch_too_large_to_cut_is_cached_whole(rows, outputs, statuses):
    def echo(request, _weights):
        body = reply("INT32", request.inputs[0].shape, request.raw_input_contents[0], outputs)
        return inference.ModelInferResponse.FromString(body)

    batch = np.arange(rows, dtype="i4")
    async with ScriptedUpstream() as upstream:
        upstream.models["m"] = ScriptedModel(config={"max_batch_size": 4096}, compute=echo)
        async with Harness(upstream, rule={"rows": True, "verify_every": "never"}) as harness:
            for status in statuses:
                result = await harness.infer(message(batch))
                assert (result.status, result.output) == (status, batch.tobytes())
                assert result.trailers["infercache-reason"] == "batch-too-large"
            await harness.infer(message(batch[:2]))
            assert (await harness.infer(message(batch[:3]))).status == "partial"


@pytest.mark.parametrize(
    "request_of",
    [
        lambda: message(np.zeros(513, "f4"), typed=True, y=np.zeros(513, "f4")),
        lambda: message(np.zeros((1, 300_000), "f4"), typed=True),
        lambda: message(np.zeros((1, 300_000), "i4"), typed=True),
        lambda: message(texts("", 65537).reshape(1, -1)),
        lambda: message(np.zeros(1024, "u1"), **{"y" * 8192: np.zeros(1024, "u1")}),
    ],
)
def test_costly_batches_are_not_cut(request_of):
    with pytest.raises(BatchTooLargeError):
        TensorBatch(read_request(request_of()))


def test_typed_integers_of_any_length_are_cut_between_rows():
    values = np.array([[0, -1], [300, 1 << 40], [5, 6]])
    batch = TensorBatch(read_request(message(values, typed=True)))
    assert batch.message([2, 0]) == message(values[[2, 0]], typed=True)


def test_repeats_of_a_large_row_are_not_joined():
    with pytest.raises(BatchTooLargeError):
        join_replies([reply("UINT8", [1, 1 << 20], bytes(1 << 20))] * 17)


@pytest.mark.parametrize(
    ("count", "outputs", "reason"),
    [(32768, 2, None), (32769, 2, "too-large"), (1, 1024, None), (1, 1025, "too-large")],
)
def test_a_reply_too_costly_to_check_is_not_stored(count, outputs, reason):
    body = reply("BYTES", [count], bytes(4 * count), outputs)
    assert inspect_reply(body, None) == (body, reason)


@pytest.mark.parametrize(("mib", "reason"), [(31, None), (32, "too-large")])
def test_a_large_reply_of_typed_floats_is_stored(mib, reason):
    typed = inference.ModelInferResponse(outputs=[{"datatype": "FP32", "shape": [mib << 18]}])
    add_packed(typed.outputs[0].contents, "fp32_contents", bytes(mib << 20))
    assert inspect_reply(typed.SerializeToString(), None)[1] == reason


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (b"\x2a\0" * 1025, "too-large"),
        (inference.ModelInferRequest(id="a" * (2 << 20)).SerializeToString(), "invalid-request"),
    ],
    ids=["inputs", "id"],
)
def test_a_request_too_costly_to_read_keeps_its_model(fields, reason):
    request = read_request(b"\x0a\x01m" + fields)
    assert (request.bypass, request.envelope.model_name) == (reason, "m")


@pytest.mark.parametrize(("last", "same"), [(1.0001, True), (2, False), (np.inf, False)])
def test_a_long_answer_is_compared_to_its_end(last, same):
    one, other = np.ones(100_000, "f4"), np.full(100_000, 1.0001, "f4")
    other[-1] = last
    bodies = (reply("FP32", [len(each)], each.tobytes()) for each in (one, other))
    assert same_answer(*bodies, Tolerance()) == same


@pytest.mark.parametrize(("typed", "bound"), [(False, 1 << 20), (True, 1 << 18)])
def test_a_huge_prompt_is_not_steered(typed, bound):
    def prompt(tokens):
        return prompt_of(read_request(message(np.ones(tokens, "i4"), typed)), "x")

    assert prompt(bound).tokens == bound
    assert prompt(bound + 1) is None


@pytest.mark.parametrize(("count", "text"), [(1, "a" * 1000), (257, "a")])
def test_explain_shows_a_digest_for_what_is_long(count, text):
    names = dict.fromkeys(["upstream", "model", "version", "revision"], "")
    rest = {"generation": b"", "fingerprint": b"", "ignored_metadata": frozenset()}
    space = keyspace(HASHES["xxh3"], triton=True, **names, **rest)
    parameters = {str(n): {"string_param": text} for n in range(count)}
    request = read_request(inference.ModelInferRequest(parameters=parameters).SerializeToString())
    ((_, shown),) = describe_parts(space, request)
    assert len(shown) < 40
