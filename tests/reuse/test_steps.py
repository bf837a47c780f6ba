"""Ensembles run by steps, held against the same ensembles in real Triton."""

import itertools

import numpy as np
import pytest

from infercache.services.admin_calls import ADMIN_SERVICE
from infercache.transport.methods import INFERENCE_SERVICE
from infercache_protos import admin, inference
from loadtest.testbed.calls import infer_request, set_parameters, unseen
from loadtest.testbed.triton import Model, Triton
from tests.support.harness import AsyncClient, Harness
from tests.triton.models import python_model

pytestmark = pytest.mark.both_front_ends


def declare(inputs, outputs, batch=0, kind="INT32"):
    tensors = [("input", name) for name in inputs] + [("output", name) for name in outputs]
    return f"max_batch_size: {batch}\n" + "".join(
        f'{side} [{{name: "{name}" data_type: TYPE_{kind} dims: [-1]}}]\n' for side, name in tensors
    )


def step(model, **tensors):
    """Maps the step's own names to the ensemble's. Its inputs are the names that start with x."""
    maps = " ".join(
        f'{"input" if own[0] == "x" else "output"}_map {{key: "{own}" value: "{name}"}}'
        for own, name in tensors.items()
    )
    return f'{{model_name: "{model}" model_version: -1 {maps}}}'


def ensemble(name, outputs, *steps, **options):
    graph = f"ensemble_scheduling {{step [{', '.join(steps)}]}}"
    return Model(name, declare(["x"], outputs, **options) + graph)


def arithmetic(name, formula, inputs=("x",)):
    """Parameters and a header reach its answer; they also make it fail, or wait for another."""
    body = f"""
    if parameters.get("fail") == "{name}":
        return pb.InferenceResponse(error=pb.TritonError("{name} is broken"))
    if "meet" in parameters and "{name}" in ("left", "right"):
        open(os.path.join(parameters["meet"], "{name}"), "w").close()
        until = time.time() + 10
        while len(os.listdir(parameters["meet"])) < 2:
            assert time.time() < until
            time.sleep(0.005)
    x = inputs["x"] + parameters.get("add", 0) + len(parameters.get("x-tenant", ""))
    return reply(y={formula})
    """
    return python_model(name, declare(inputs, ["y"]), body)


MANY = [f"out{'_' * (n % 11)}{n}" for n in range(32)]
MODELS = [
    arithmetic("first", "x + 1"),
    arithmetic("left", "x * 2"),
    arithmetic("right", "x * 3"),
    arithmetic("join", "x - 7 * inputs['x2']", ["x", "x2"]),
    python_model("batched", declare(["x"], ["y"], 8), 'return reply(y=inputs["x"] * 5)'),
    python_model("text", declare(["x"], ["y"], 8, "STRING"), 'return reply(y=inputs["x"])'),
    ensemble("e_chain", ["y"], step("first", x="x", y="a"), step("left", x="a", y="y")),
    ensemble("e_other", ["y"], step("first", x="x", y="a"), step("right", x="a", y="y")),
    ensemble(
        "e_diamond",
        ["y"],
        step("first", x="x", y="a"),
        step("left", x="a", y="b"),
        step("right", x="a", y="c"),
        step("join", x="b", x2="c", y="y"),
    ),
    ensemble("e_nested", ["y"], step("e_diamond", x="x", y="a"), step("e_chain", x="a", y="y")),
    ensemble("e_fork", ["l", "r"], step("left", x="x", y="l"), step("right", x="x", y="r")),
    ensemble("e_tapped", ["a", "y"], step("first", x="x", y="a"), step("left", x="a", y="y")),
    *(
        ensemble(f"e_wide{n}", MANY[:n], *(step("first", x="x", y=name) for name in MANY[:n]))
        for n in (7, 13, 14, 32)
    ),
    ensemble("e_mixed", ["y"], step("batched", x="x", y="a"), step("left", x="a", y="y")),
    ensemble("e_lifted", ["y"], step("left", x="x", y="a"), step("batched", x="a", y="y")),
    ensemble("e_rows", ["y"], step("batched", x="x", y="y"), batch=8),
    ensemble("e_text", ["y"], step("text", x="x", y="y"), batch=8, kind="STRING"),
]
MODES = {"top": {}, "steps": {"cache": False, "steps": True}, "both": {"steps": True}}


@pytest.fixture(scope="module")
def triton():
    with Triton(MODELS, flags=["--grpc-header-forward-pattern=x-tenant"], explicit=True) as server:
        yield server


def gateway(triton, mode, *rules, **settings):
    models = [*rules, {"match": "e_*", **MODES[mode]}, {"match": "*"}]
    return Harness(triton, models=models, **settings)


def request(model, x=None, **options):
    return infer_request(model, {"x": unseen() if x is None else x}, id="7", **options)


def label(result):
    return result.status, result.trailers.get("infercache-via")


async def checked(triton, harness, asked, **options):
    """The gateway's result, once it has proved equal to Triton's."""
    result = await harness.infer(asked, **options)
    async with AsyncClient(triton.address) as client:
        direct = await client.infer(asked, **options)
    assert (result.code, result.details) == (direct.code, direct.details)
    assert direct.body is None or result.reply == direct.reply
    return result


@pytest.mark.parametrize("mode", MODES)
async def test_replies_equal_the_ensembles(triton, mode, front_end):
    names = "chain diamond nested fork tapped wide7 wide13 wide14 wide32 mixed lifted".split()  # noqa: SIM905
    typed = front_end == "grpc"
    requests = [request(f"e_{name}") for name in names] + [
        request("e_fork", outputs=["r"]),
        request("e_wide14", outputs=MANY[9:2:-1]),
        request("e_nested", typed=typed),
        request("e_nested", parameters={"add": 3, "priority": 1}, version="1"),
        request("e_chain", unseen(0)),
        request("e_rows", unseen(6).reshape(3, 2)),
        request("e_text", np.array([[b"a", b""]], dtype=object), typed=typed),
    ]
    async with gateway(triton, mode) as harness:
        for asked, metadata in itertools.product(requests, [(), [("x-tenant", "blue")]]):
            first = await checked(triton, harness, asked, metadata=metadata)
            again = await checked(triton, harness, asked, metadata=metadata)
            assert (first.reason, label(first)[1]) == (None, None if mode == "top" else "steps")
            assert label(again) == ("hit", "steps" if mode == "steps" else None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.grpc_only("REST refuses a tensor of the wrong size before it is planned")
async def test_what_cannot_be_reproduced_goes_whole(triton, mode):
    short, classified = request("e_chain"), request("e_chain", outputs=["y"])
    short.raw_input_contents[0] = b"abc"
    set_parameters(classified.outputs[0], {"classification": 2})
    unsupported = [
        short,
        classified,
        request("e_chain", unseen().astype(np.float32)),
        request("e_chain", unseen().reshape(2, 2)),
        request("e_chain", outputs=["absent"]),
        request("e_rows", unseen(9).reshape(9, 1)),
        infer_request("e_chain", {"other": unseen()}),
        request("e_tapped", outputs=["y"]),
        request("e_tapped", outputs=["a"]),
    ]
    async with gateway(triton, mode) as harness:
        for asked in unsupported:
            result = await checked(triton, harness, asked)
            assert mode == "top" or result.reason == "steps-unsupported"
        # Never one of two parallel steps: Triton 2.51 can crash on that, with no gateway at all.
        for name, failing in (("e_chain", "left"), ("e_diamond", "join"), ("e_nested", "join")):
            result = await checked(triton, harness, request(name, parameters={"fail": failing}))
            assert f"{failing} is broken" in result.details
            assert result.reason == ("error" if mode == "top" else "step-failed")


async def test_a_shared_step_runs_once_and_an_unneeded_one_never(triton):
    x, before = unseen(), [triton.executions(name) for name in ("first", "right")]
    async with gateway(triton, "steps") as harness:
        assert (await harness.infer(request("e_chain", x))).status == "miss"
        assert (await harness.infer(request("e_other", x))).status == "partial"
        assert (await harness.infer(request("e_fork", outputs=["l"]))).status == "miss"
    assert [triton.executions(name) - 1 for name in ("first", "right")] == before


async def test_independent_steps_run_concurrently(triton, tmp_path):
    async with gateway(triton, "steps") as harness:
        result = await harness.infer(request("e_diamond", parameters={"meet": str(tmp_path)}))
    assert label(result) == ("miss", "steps")


@pytest.mark.parametrize("through_gateway", [True, False])
async def test_reloading_a_step_keeps_the_other_steps(triton, through_gateway):
    asked, reloaded = request("e_other"), arithmetic("right", f"x * {11 + through_gateway}")
    async with gateway(triton, "both") as harness:
        old = await checked(triton, harness, asked)
        before = triton.executions("first")
        await harness.poll()
        if through_gateway:
            triton.write(reloaded)
            load = inference.RepositoryModelLoadRequest(model_name="right")
            await harness.client.call(f"/{INFERENCE_SERVICE}/RepositoryModelLoad", load)
        else:
            triton.load(reloaded)
        await harness.poll()
        new = await checked(triton, harness, asked)
    assert (new.status, new.output != old.output) == ("partial", True)
    assert triton.executions("first") == before + 1  # the direct call's


@pytest.mark.parametrize("mode", MODES)
async def test_a_cache_too_small_for_a_step(triton, mode):
    asked = request("e_nested", unseen(4096))
    async with gateway(triton, mode, caches={"local": {"size": "16KiB"}}) as harness:
        assert [(await checked(triton, harness, asked)).status for _ in "12"] == ["miss", "miss"]


async def test_an_uncached_step_is_never_a_hit(triton):
    asked = request("e_chain")
    async with gateway(triton, "steps", {"match": "left", "cache": False}) as harness:
        assert [(await checked(triton, harness, asked)).status for _ in "12"] == ["miss", "partial"]


@pytest.mark.parametrize(
    ("rule", "via"),
    [({"rows": True}, "rows,steps"), ({"normalize": {"text": ["trim"]}}, "normalize,steps")],
)
async def test_a_looser_step_is_never_stored_as_the_exact_answer(triton, rule, via):
    asked = request("e_text", np.array([[b" a"], [b"b"]], dtype=object))
    async with gateway(triton, "both", {"match": "text", **rule}) as harness:
        assert [label(await harness.infer(asked)) for _ in "12"] == [("miss", via), ("hit", via)]
        harness.change_rule()
        assert label(await checked(triton, harness, asked)) == ("miss", None)


async def explained(harness, asked):
    call = {"request": inference.ModelInferRequest.FromString(asked.SerializeToString())}
    async with AsyncClient(harness.gateway.admin_address) as client:
        result = await client.call(f"/{ADMIN_SERVICE}/Explain", admin.ExplainRequest(call=call))
    return admin.ExplainResponse.FromString(result.body)


async def test_explain_normalises_and_counts_rows(triton):
    rule = {"match": "text", "rows": True, "normalize": {"text": ["trim"]}}
    cases = [
        ([b"a"], "miss", "0 of 1 rows"),
        ([b" a", b"b", b"a"], "partial", "normalised, 2 of 3 rows"),
        ([b"b ", b"a"], "hit", "2 of 2 rows"),
        ([b"a"] * 9, "bypass", "more rows"),
    ]
    async with gateway(triton, "top", rule) as harness:
        for rows, status, words in cases:
            asked = request("text", np.array(rows, dtype=object).reshape(-1, 1))
            said = await explained(harness, asked)
            assert said.status == status == (await harness.infer(asked)).status
            assert words in said.explanation


@pytest.mark.parametrize("mode", MODES)
async def test_explain_says_that_a_call_runs_by_steps(triton, mode):
    async with gateway(triton, mode) as harness:
        said = await explained(harness, request("e_chain"))
    assert (said.status, "runs by steps" in said.explanation) == ("miss", mode != "top")


async def test_a_whole_answer_keeps_the_age_of_its_oldest_step(triton):
    x, rules = unseen(), [{"match": "e_*", "steps": True, "ttl": "100s"}, {"match": "*"}]
    async with Harness(triton, models=[r | {"verify_every": "never"} for r in rules]) as harness:
        await harness.infer(request("e_chain", x))
        harness.clock.advance(60)
        harness.purge("e_chain")
        assert label(await harness.infer(request("e_chain", x))) == ("hit", "steps")
        whole = await harness.infer(request("e_chain", x))
        assert (*label(whole), whole.trailers["infercache-age"]) == ("hit", None, "60")
        # An answer's life also includes the real time that it took to make.
        harness.clock.advance(41 + harness.cost("e_chain"))
        assert label(await harness.infer(request("e_chain", x))) == ("hit", "steps")


async def test_a_whole_answer_keeps_that_age_when_only_some_steps_hit(triton):
    x, rules = unseen(), [{"match": "e_*", "steps": True}, {"match": "*"}]
    async with Harness(triton, models=[r | {"verify_every": "never"} for r in rules]) as harness:
        await harness.infer(request("e_chain", x))
        harness.clock.advance(60)
        assert label(await harness.infer(request("e_other", x))) == ("partial", "steps")
        assert (await harness.infer(request("e_other", x))).trailers["infercache-age"] == "60"
