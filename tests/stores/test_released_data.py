"""What release e6d3665 left on a disk and in Redis still hits, and its pins still hold.

The rules and calls below are those that the release was given, so they cannot change.
"""

import contextlib
import json
import shutil
from pathlib import Path

import grpc
import pytest

from infercache_protos import inference
from tests.capacity.calls import listing
from tests.stores.golden.servers import model_server
from tests.stores.golden.stores import redis_from
from tests.stores.patience import TIMEOUTS, patient_disk  # noqa: F401
from tests.support.harness import FakeClock, Harness, request_for

DATA = Path(__file__).parent / "golden" / "release-e6d3665"
NOTES = json.loads((DATA / "notes.json").read_text())
LATER = 600

RULES = [
    {"match": "rows", "rows": True, "ttl": "1h", "verify_every": "never"},
    {"match": "*", "ttl": "1h", "verify_every": "never", "ignore_metadata": ["x-noise"]},
]
TENANT = (("x-tenant", "blue"), ("x-mark-bin", b"\xff"))


def typed_request():
    request = inference.ModelInferRequest(model_name="m", model_version="1")
    request.inputs.add(name="x", datatype="INT32", shape=[2]).contents.int_contents.extend([4, 2])
    request.parameters["flavour"].string_param = "mint"
    request.outputs.add(name="y")
    return request


WHOLE = [(request_for(b"plain"), ()), (request_for(b"keyed"), TENANT), (typed_request(), ())]
BATCHES = [(request_for(b"abc", model="rows"), ()), (request_for(b"de", model="rows"), TENANT)]
PINS = [(request_for(b"pinned"), ()), (request_for(b"pinned too"), (("x-tenant", "blue"),))]

every_store = pytest.mark.parametrize("store", ["disk", "redis", "redis without INFO"])


@contextlib.contextmanager
def redis_from_the_dump(store):
    """A gateway distrusts generations from before Redis restarted, if INFO shows that it did."""
    with redis_from(DATA, NOTES["redis"]["run_id"] if store == "redis" else None) as redis:
        if store == "redis without INFO":
            with redis.client() as client:
                client.execute_command("ACL", "SETUSER", "default", "-info")
        yield redis.settings | TIMEOUTS


@pytest.fixture
def tier(store):
    return "disk" if store == "disk" else "redis"


@pytest.fixture
async def upstream():
    async with model_server() as server:
        yield server


@pytest.fixture
async def harness(store, tier, upstream, tmp_path):
    with contextlib.ExitStack() as stack:
        if tier == "disk":
            settings = {"path": shutil.copytree(DATA / "disk", tmp_path / "disk")}
        else:
            settings = stack.enter_context(redis_from_the_dump(store))
        clock = FakeClock(NOTES[tier]["began"] + LATER)
        stores = {"caches": {tier: settings}, "tiers": ["local", tier]}
        async with Harness(upstream, models=RULES, clock=clock, **stores) as running:
            yield running


def assert_from_the_release(result, tier):
    """This gateway's clock stands still, so whatever it stored itself has no age."""
    assert (result.status, result.trailers["infercache-tier"]) == ("hit", tier)
    assert LATER - 60 < int(result.trailers["infercache-age"]) <= LATER


@every_store
async def test_whole_answers_hit(harness, upstream, tier):
    for (request, metadata), output in zip(WHOLE, [b"w1:plain", b"w1:keyed", b"w1:"], strict=True):
        result = await harness.infer(request, metadata=metadata)
        assert_from_the_release(result, tier)
        assert result.output == output
        # The first old answer is verified. From then on, only the store has these weights.
        upstream.weights = b"w2:"
    assert len(upstream.inferences) == 1
    assert (await harness.infer(request_for(b"keyed"))).output == b"w2:keyed"


@every_store
async def test_rows_hit_in_another_order(harness, upstream, tier):
    for rows, metadata, output in [(b"cab", (), b"w1:cw1:aw1:b"), (b"ed", TENANT, b"w1:ew1:d")]:
        result = await harness.infer(request_for(rows, model="rows"), metadata=metadata)
        assert_from_the_release(result, tier)
        assert (result.output, result.trailers["infercache-via"]) == (output, "rows")
        upstream.weights = b"w2:"
    assert len(upstream.inferences) == 1
    mixed = await harness.infer(request_for(b"ad", model="rows"))
    assert (mixed.status, mixed.output) == ("partial", b"w1:aw2:d")


@pytest.mark.parametrize("store", ["disk", "redis", "redis without INFO", "restarted redis"])
async def test_pins_hold(harness, upstream, tier):
    pins = (await listing(harness)).pins
    assert sorted((each.id, each.kept_in) for each in pins) == [
        (pin_id, tier) for pin_id in NOTES[tier]["pins"]
    ]
    await harness.tend_pins()
    upstream.weights = b"w2:"
    harness.purge()
    await harness.tend_pins()
    for (request, metadata), output in zip(PINS, [b"w2:pinned", b"w2:pinned too"], strict=True):
        result = await harness.infer(request, metadata=metadata, control="only-if-cached")
        assert (result.status, result.output) == ("hit", output)


@pytest.mark.parametrize("store", ["restarted redis"])
async def test_answers_from_before_redis_restarted_are_retired(harness):
    """A purge may have been lost in the restart."""
    for request, metadata in WHOLE + BATCHES:
        result = await harness.infer(request, metadata=metadata, control="only-if-cached")
        assert result.code == grpc.StatusCode.NOT_FOUND
