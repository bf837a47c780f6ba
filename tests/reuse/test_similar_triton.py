"""Similar answers in front of real Triton: text through an embedder, and a step of an ensemble."""

import asyncio

import numpy as np
import pytest

from loadtest.testbed.calls import infer_request
from loadtest.testbed.triton import Triton
from tests.reuse.test_similar import dice, patient_search  # noqa: F401 (no audits, no timeouts)
from tests.reuse.test_steps import declare, ensemble, step
from tests.support.harness import Harness
from tests.triton.models import python_model

LETTERS = """
texts = inputs["text"].ravel()
if b"broken" in texts[0]:
    return pb.InferenceResponse(error=pb.TritonError("cannot embed that"))
return reply(v=np.array([[t.count(c) for c in range(97, 123)] for t in texts], np.float32))
"""
MODELS = [
    python_model(
        "letters",
        'max_batch_size: 8 input [{name: "text" data_type: TYPE_STRING dims: [1]}]'
        'output [{name: "v" data_type: TYPE_FP32 dims: [26]}]',
        LETTERS,
    ),
    python_model("text", declare(["x"], ["y"], 8, "STRING"), 'return reply(y=inputs["x"])'),
    python_model("same", declare(["x"], ["y"]), 'return reply(y=inputs["x"])'),
    ensemble("above", ["y"], step("same", x="x", y="y")),
]
NEARBY = {"input": "x", "max_distance": 0.05}


@pytest.fixture(scope="module")
def triton():
    with Triton(MODELS) as server:
        yield server


def say(*texts, typed=False):
    return infer_request("text", {"x": np.array([[text] for text in texts], object)}, typed=typed)


def numbers(last):
    return infer_request("above", {"x": np.array([100, last], np.int32)})


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize("typed", [False, True])
async def test_text_is_embedded_through_the_cache(triton, typed, rows):
    rule = {"match": "text", "rows": rows, "similar": NEARBY | {"embed_with": "letters"}}
    before = triton.executions("letters")
    async with Harness(triton, models=[rule, {"match": "*"}]) as harness:
        texts = [b"lost my card", b"my card, lost", b"my card, lost", b"exchange fee"]
        results = [await harness.infer(say(text, typed=typed)) for text in texts]
        assert [result.status for result in results] == ["miss", "similar", "similar", "miss"]
        assert results[1].output == results[0].output
        assert triton.executions("letters") - before == 3
        for text in (b"broken card", b"card broken"):
            result = await harness.infer(say(text, typed=typed))
            assert (result.status, result.output[4:]) == ("miss", text)
        batch = await harness.infer(say(b"card my lost", b"fee exchange", typed=typed))
        assert batch.status == ("similar" if rows else "miss")


async def test_an_ensemble_neither_stores_nor_shares_a_similar_step(triton):
    rules = [{"match": "above", "steps": True}, {"match": "same", "similar": NEARBY}]
    async with Harness(triton, models=rules) as harness:
        first = await harness.infer(numbers(50))
        for _ in range(2):
            near = await harness.infer(numbers(51))
            assert (near.status, near.output) == ("similar", first.output)
            assert float(near.trailers["infercache-distance"]) > 0
        *_, exact = await asyncio.gather(
            harness.infer(numbers(51)), harness.infer(numbers(51), control="exact")
        )
        assert np.frombuffer(exact.output, np.int32).tolist() == [100, 51]


async def test_an_embedder_that_holds_the_model_does_not_go_in_circles(triton):
    rules = [
        {"match": "above", "steps": True},
        {"match": "same", "similar": NEARBY | {"embed_with": "above"}},
    ]
    async with Harness(triton, models=rules) as harness:
        assert [(await harness.infer(numbers(n))).status for n in (50, 51)] == ["miss", "similar"]
