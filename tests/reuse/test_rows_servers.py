"""Rows on real Triton, MLServer and KServe: what is sent, and that replies equal direct ones."""

import asyncio
import contextlib
import json
import random

import numpy as np
import pytest

from infercache.protocol.kserve.tensors import DATATYPES, pack_elements, raw_from_typed
from infercache_protos import inference
from loadtest.testbed.calls import infer_request
from loadtest.testbed.process import run_infercache
from loadtest.testbed.triton import Triton
from tests.support.harness import AsyncClient, Harness
from tests.support.kserve import KServe
from tests.support.mlserver import MLServer
from tests.triton import models

A, B, C, D = ([number, number * number] for number in (1, 2, 3, 4))
ECHO = models.python_model(
    "echo",
    f"max_batch_size: 8 {models.ECHO.config}",
    """
    echoes = [pb.Tensor("out" + name[2:], array) for name, array in inputs.items()]
    if bf16 := pb.get_input_tensor_by_name(request, "in_BF16"):
        echoes.append(pb.Tensor.from_dlpack("out_BF16", bf16.to_dlpack()))
    return pb.InferenceResponse(sorted(echoes, key=pb.Tensor.name))
    """,
)
# It writes what it is sent to the file `log`, and `mode` chooses how it treats its batch.
MOODY = models.python_model(
    "moody",
    """
    max_batch_size: 4
    input [
        {name: "x" data_type: TYPE_INT32 dims: [-1]},
        {name: "other" data_type: TYPE_INT32 dims: [-1] optional: true}
    ]
    output [{name: "y" data_type: TYPE_INT32 dims: [-1]}]
    """,
    """
    x = inputs["x"]
    with open(parameters["log"], "a") as log:
        print(x.tolist(), file=log)
    if (x < 0).any():
        return pb.InferenceResponse([], pb.TritonError("no negatives"))
    answers = {
        "double": x * (3 if os.path.exists(parameters["log"] + ".retrained") else 2),
        "centre": x - x.min(axis=0),
        "total": x.sum(axis=0, keepdims=True, dtype=np.int32),
        "pad": np.ones((len(x), x[:, 0].max()), np.int32),
    }
    return reply(y=answers[parameters["mode"]])
    """,
)
UNBATCHED = models.python_model("unbatched", models.X_TO_Y, 'return reply(y=inputs["x"])')


@pytest.fixture(scope="module")
def servers():
    servers = {
        "triton": Triton([ECHO, MOODY, UNBATCHED]),
        "mlserver": MLServer({"scale": 2}),
        "kserve": KServe({"scale": 2}),
    }
    with contextlib.ExitStack() as stack:
        for server in servers.values():
            stack.callback(server.close)
            server.start(wait=False)
        for server in servers.values():
            server.wait_for(server.is_ready, "readiness")
        yield servers


@pytest.fixture
async def harness(servers):
    async with Harness(servers["triton"], rule={"rows": True}) as running:
        yield running


@pytest.fixture
async def direct(servers):
    async with AsyncClient(servers["triton"].address) as client:
        yield client


class Moody:
    def __init__(self, log):
        self.log = log

    def __call__(self, *rows, mode="double", **inputs):
        parameters = {"log": str(self.log), "mode": mode}
        inputs["x"] = np.array(rows, np.int32)
        return infer_request("moody", inputs, parameters=parameters, id="mine")

    @property
    def sent(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@pytest.fixture
def moody(tmp_path):
    return Moody(tmp_path / "log")


@pytest.fixture
def as_direct(harness, direct):
    async def check(request):
        ours, theirs = await harness.infer(request), await direct.infer(request)
        assert (ours.code, ours.details) == (theirs.code, theirs.details)
        assert theirs.body is None or ours.reply == theirs.reply
        return ours

    return check


async def test_only_the_distinct_missing_rows_are_sent(harness, moody, as_direct):
    await harness.infer(moody(A))
    result = await as_direct(moody(B, A, C, B))
    assert moody.sent == [[A], [B, C], [B, A, C, B]]  # the last is the direct call
    assert (result.status, result.trailers["infercache-via"]) == ("partial", "rows")
    assert result.trailers["infercache-rows-hit"] == "1"
    assert (await as_direct(moody(C, A))).status == "hit"


def random_row(rng, datatype, elements):
    if datatype == "BYTES":
        return [rng.randbytes(rng.randrange(4)) for _ in range(elements)]
    if datatype == "BOOL":
        return [bytes([rng.randrange(2)]) for _ in range(elements)]
    return [rng.randbytes(DATATYPES[datatype].width) for _ in range(elements)]


def echo_request(rng, rows, datatypes, shape, typed):
    request = inference.ModelInferRequest(model_name="echo", id=rng.choice(["", "an id"]))
    for datatype in rng.sample(datatypes, len(datatypes)):
        elements = [element for row in rows for element in row[datatype]]
        raw = pack_elements(elements) if datatype == "BYTES" else b"".join(elements)
        tensor = request.inputs.add(
            name=f"in_{datatype}", datatype=datatype, shape=[len(rows), *shape]
        )
        if typed:
            kind = DATATYPES[datatype]
            values = np.frombuffer(raw, kind.numpy).tolist() if kind.width else elements
            getattr(tensor.contents, kind.contents).extend(values)
        else:
            request.raw_input_contents.append(raw)
    return request


@pytest.mark.parametrize(
    ("datatype", "typed"),
    [(name, False) for name in DATATYPES]
    + [(name, True) for name in DATATYPES if name not in ("FP16", "BF16")],
)
async def test_assembled_replies_equal_direct_ones(harness, as_direct, datatype, typed):
    rng, statuses = random.Random(f"{datatype} {typed}"), set()
    others = [name for name in models.DATATYPES if name not in (datatype, "FP16")]
    for extra in (0, 2):
        datatypes = [datatype, *rng.sample(others, extra)]
        shape = [rng.randint(1, 2), rng.randint(2, 3)]
        pool = [
            {name: random_row(rng, name, shape[0] * shape[1]) for name in datatypes}
            for _ in range(6)
        ]
        for _ in range(10):
            if rng.random() < 0.15:
                harness.purge("echo")
            rows = rng.choices(pool, k=rng.randint(1, 8))
            result = await as_direct(echo_request(rng, rows, datatypes, shape, typed))
            assert result.trailers["infercache-via"] == "rows"
            statuses.add(result.status)
    assert statuses == {"miss", "partial", "hit"}


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("kind", ["mlserver", "kserve"])
async def test_servers_that_mirror_the_encoding(servers, kind, typed):
    def request(*rows, outputs=("y",)):
        inputs = {"x": np.array(rows, np.int32)}
        return infer_request("scale", inputs, typed=typed, outputs=outputs, id="mine")

    server = servers[kind]
    async with Harness(server, rule={"rows": True}) as ours, AsyncClient(server.address) as theirs:
        for rows, status in [([A], "miss"), ([B, A, C, B], "partial"), ([C, A], "hit")]:
            result = await ours.infer(request(*rows))
            assert result.reply == (await theirs.infer(request(*rows))).reply
            assert result.status == status
        output = result.reply.outputs[0]
        data = raw_from_typed("INT32", output.contents) if typed else result.output
        assert data == (2 * np.array([C, A], np.int32)).tobytes()
        # `seen` is one element, whatever the batch.
        assert (await ours.infer(request(A, B, outputs=["y", "seen"]))).reason == "not-a-batch"
        assert (await ours.infer(request(A, B))).status == "hit"


async def test_what_is_no_batch_is_forwarded_whole(moody, as_direct):
    uneven = moody(A, B, other=np.array([A], np.int32))
    for request, reason in [(uneven, "not-a-batch"), (moody(*[A] * 5), "batch-too-large")]:
        result = await as_direct(request)
        assert (result.status, result.reason, result.body) == ("bypass", reason, None)


async def test_an_unbatched_output_comes_from_a_whole_call(moody, as_direct):
    assert (await as_direct(moody(A, B, A, mode="total"))).reason == "not-a-batch"
    for rows in ([A], [B], [A, B]):  # alone, each answer would pass for a row
        assert (await as_direct(moody(*rows, mode="total"))).reason == "not-a-batch"


async def test_padded_rows_come_from_a_whole_call(moody, as_direct):
    await as_direct(moody(A, mode="pad"))
    assert (await as_direct(moody(A, B, C, mode="pad"))).reason == "rows-differ"
    assert (await as_direct(moody(B, mode="pad"))).reason == "rows-differ"  # B was padded to C


async def test_an_error_stores_no_row(harness, moody, as_direct):
    await harness.infer(moody(A))
    assert "no negatives" in (await as_direct(moody(A, B, [-1, 0]))).details
    await harness.infer(moody(A, B))
    assert moody.sent[-1] == [B]


@pytest.mark.parametrize("hit", [[B], [B, C]])
async def test_a_model_that_normalises_its_batch_loses_its_rows(harness, moody, as_direct, hit):
    await harness.infer(moody(A, B, C, mode="centre"))
    harness.clock.advance(31)
    assert (await harness.infer(moody(*hit, mode="centre"))).status == "hit"
    await harness.verified()
    for status in ("miss", "hit"):
        for rows in ([B], [C], [B, C]):
            result = await as_direct(moody(*rows, mode="centre"))
            assert (result.status, result.reason) == (status, "rows-depend")
            assert "infercache-via" not in result.trailers


async def test_a_model_that_merely_changed_keeps_its_rows(harness, moody, as_direct):
    await harness.infer(moody(A, B, C))
    moody.log.with_suffix(".retrained").touch()
    harness.clock.advance(31)
    await harness.infer(moody(B, C))
    await harness.verified()
    statuses = [(await as_direct(moody(*rows))).status for rows in ([B, C], [C, D])]
    assert statuses == ["miss", "partial"]


async def test_check_refuses_an_unbatched_model(servers, tmp_path):
    config = tmp_path / "infercache.yaml"
    config.write_text("models: [{match: unbatched, rows: true}]")
    flags = "--upstream", servers["triton"].address, "--config", config
    done = await asyncio.to_thread(run_infercache, "check", *flags)
    assert done.returncode == 2
    assert "is unbatched" in done.stdout
