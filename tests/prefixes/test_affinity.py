"""Where a KServe model's prompts go, through a gateway."""

import pytest

from tests.prefixes.prompts import asking, engine, gateway, system


@pytest.fixture
async def pods():
    async with (
        engine(weights=b"0") as one,
        engine(weights=b"1", host="127.0.0.2", port=one.port) as other,
    ):
        yield one, other


async def place_of(harness, name):
    return int((await harness.infer(asking(system(name)))).output[:1])


@pytest.mark.with_workers
async def test_gateways_agree_on_a_prompt_and_it_returns_with_its_replica(pods):
    hosts, names = {"pods": [pod.host for pod in pods]}, range(30)
    async with gateway(*pods) as other:
        places = [await place_of(other, name) for name in names]
    assert set(places) == {0, 1}
    async with gateway(f"pods:{pods[0].port}", hosts=hosts) as harness:
        assert [await place_of(harness, name) for name in reversed(names)] == places[::-1]
        hosts["pods"].pop()
        await harness.poll()
        assert {await place_of(harness, name) for name in names} == {0}
        hosts["pods"].append(pods[1].host)
        await harness.poll()
        while not all(r.reachable for r in harness.replicas()):
            await harness.poll()
        assert [await place_of(harness, name) for name in names] == places


async def test_affinity_can_be_turned_off(pods):
    async with gateway(*pods, affinity=False) as harness:
        assert {await place_of(harness, "A") for _ in range(2)} == {0, 1}
