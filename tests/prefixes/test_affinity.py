"""Where prompts go: the load bound, the bounded index, and replicas that leave or restart."""

import random
from collections import Counter

import pytest

from infercache.upstream.prefixes import router as routing
from infercache.upstream.prefixes.router import PrefixRouter, marks_of
from loadtest.studies import mooncake
from tests.prefixes.prompts import asking, engine, gateway, system
from tests.support.scripted import ScriptedModel


def place(router, text, in_flight):
    marks = marks_of(text.encode())
    replica = router.choose(marks, in_flight)
    router.note(replica, marks, len(in_flight))
    return replica


def test_one_popular_prefix_takes_no_more_than_its_share():
    router = PrefixRouter()
    places = [place(router, system("A"), dict.fromkeys("abcd", 0)) for _ in range(400)]
    assert set(places[:20]) == {"a"}
    assert max(max(Counter(places[at : at + 64]).values()) for at in range(400)) == 20


def test_calls_in_flight_count_as_load():
    router = PrefixRouter()
    assert place(router, system("A"), {"a": 0, "b": 0}) == "a"
    assert place(router, system("A"), {"a": 10, "b": 0}) == "a"
    assert place(router, system("A"), {"a": 200, "b": 0}) == "b"


def test_the_longest_prefix_wins():
    router = PrefixRouter()
    router.note("a", marks_of(system("A").encode()), 2)
    for _ in range(3):
        router.note("b", marks_of((system("A") + system("B")).encode()), 2)
    assert place(router, system("A") + system("B") + "?", {"a": 0, "b": 0}) == "b"


def test_a_prefix_that_has_spilled_over_does_not_bounce():
    router, chance, last, stayed = PrefixRouter(), random.Random(1), {}, 0
    for _ in range(2000):
        prefix = chance.randrange(30)
        replica = place(router, system(prefix), dict.fromkeys("abc", 0))
        stayed += last.get(prefix) == replica
        last[prefix] = replica
    assert stayed >= 0.85 * 2000


def test_a_start_that_all_prompts_share_does_not_herd_them():
    router, idle = PrefixRouter(), dict.fromkeys("abcd", 0)
    places = [place(router, system("A") + system(n), idle) for n in range(400)]
    assert max(Counter(places[-64:]).values()) <= 17


def test_the_index_is_bounded_and_drops_the_oldest(monkeypatch):
    monkeypatch.setattr(routing, "_MARKS_PER_REPLICA", 50)
    router = PrefixRouter(max_load=2)
    for n in range(30):
        router.note("a", marks_of(system(n).encode()), 2)
    assert len(router) == 50
    assert [place(router, system(n), {"a": 0, "b": 0}) for n in (29, 0)] == ["a", "b"]
    assert len(marks_of(bytes(1 << 20))) < 100


def test_the_replay_tells_routing_from_round_robin():
    trace = [([n % 5, 100 + n], 1024) for n in range(100)]
    assert mooncake.replay(trace, mooncake.round_robin()) == (40, 1, 1)
    reused, peak, _ = mooncake.replay(trace, mooncake.by_prefix())
    assert reused > 45
    assert peak <= 1.25


@pytest.fixture
async def pods():
    async with (
        engine(weights=b"0") as one,
        engine(weights=b"1", host="127.0.0.2", port=one.port) as other,
    ):
        yield one, other


async def place_of(harness, name):
    return int((await harness.infer(asking(system(name)))).output[:1])


@pytest.mark.parametrize("event", ["nothing", "left", "restarted", "reloaded"])
@pytest.mark.with_workers
async def test_a_replica_that_lost_its_cache_is_forgotten(pods, event):
    hosts = {"pods": [pod.host for pod in pods]}
    async with gateway(f"pods:{pods[0].port}", hosts=hosts) as harness:
        assert [await place_of(harness, name) for name in "ABBB"] == [0, 1, 1, 1]
        await harness.poll()
        if event == "left":
            hosts["pods"].pop()
            await harness.poll()
            hosts["pods"].append(pods[1].host)
        elif event == "restarted":
            await pods[1].stop()
            await harness.poll()
            await pods[1].start()
        elif event == "reloaded":
            pods[1].models["m"] = ScriptedModel(config=pods[1].models["m"].config)
        while not all(r.reachable for r in harness.replicas()):
            await harness.poll()
        await harness.poll()
        # Busier than the other, so that only a remembered prefix would bring a call here.
        harness.replicas()[1].in_flight += 5
        assert await place_of(harness, "B") == (event == "nothing")


async def test_affinity_can_be_turned_off(pods):
    async with gateway(*pods, affinity=False) as harness:
        assert {await place_of(harness, "A") for _ in range(2)} == {0, 1}
