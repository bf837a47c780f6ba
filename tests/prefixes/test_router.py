"""The router by itself: agreement, the share that moves, and the bounds on load and memory."""

import random
from collections import Counter

import pytest

from infercache.upstream.prefixes.router import PrefixRouter, marks_of
from loadtest.studies import mooncake

FLEET = [f"10.0.0.{n}:8000" for n in range(4)]
IDLE = dict.fromkeys(FLEET, 0)


def text(name, size=1000):
    return random.Random(name).randbytes(size)


def place(router, prompt, in_flight=IDLE):
    marks = marks_of(prompt)
    address = router.choose(marks, in_flight)
    router.note(address, marks, list(in_flight))
    return address


def home_of(prompt, fleet=FLEET):
    return place(PrefixRouter(), prompt, dict.fromkeys(fleet, 0))


@pytest.mark.parametrize("shared", [0, 40, 300, 5000])
def test_routers_that_see_different_calls_agree(shared):
    chance, places = random.Random(1), []
    for fleet in (FLEET, FLEET[::-1], FLEET[1:] + FLEET[:1]):
        router, idle = PrefixRouter(), dict.fromkeys(fleet, 0)
        # The first half shows it the shared start.
        names = [*chance.choices(range(1000, 2000), k=100), *chance.sample(range(100), 100)]
        prompts = {n: text("all", shared) + text(n, 4000) + chance.randbytes(900) for n in names}
        placed = {name: place(router, prompt, idle) for name, prompt in prompts.items()}
        places.append([placed[name] for name in range(100)])
    assert places[0] == places[1] == places[2]
    assert max(Counter(places[0]).values()) <= 36


def test_a_replica_that_joins_or_leaves_moves_only_its_share():
    prompts, new = [text(n, 100) for n in range(1000)], "10.0.0.9:8000"
    pairs = [(home_of(prompt), home_of(prompt, [*FLEET, new])) for prompt in prompts]
    moved = [after for before, after in pairs if after != before]
    assert set(moved) == {new}
    assert 160 <= len(moved) <= 240
    assert {before for before, after in pairs if after == new} == set(FLEET)


def test_a_lone_conversation_stays_whichever_router_takes_a_turn():
    routers, said = [PrefixRouter(), PrefixRouter()], text("talk", 60_000)
    assert len({place(routers[turn % 2], said[: 500 * turn]) for turn in range(1, 120)}) == 1


def test_a_popular_prompt_takes_no_more_than_its_share():
    router = PrefixRouter()
    places = [place(router, text("A")) for _ in range(1000)]
    assert set(places[:80]) == {home_of(text("A"))}
    assert max(max(Counter(places[at : at + 256]).values()) for at in range(1000)) == 80


def test_a_bound_of_one_shares_calls_evenly():
    router = PrefixRouter(max_load=1)
    assert max(Counter(place(router, text("A")) for _ in range(1024)).values()) <= 260


def test_calls_that_do_not_end_are_bounded():
    router, in_flight = PrefixRouter(), dict(IDLE)
    for calls in range(1, 200):
        in_flight[place(router, text("A"), in_flight)] += 1
        assert max(in_flight.values()) <= max(6, 1.25 * calls / 4 + 2)


def test_a_rare_prompt_bears_a_short_queue_and_then_takes_its_second_choice():
    prompt = text("A")
    home = home_of(prompt)
    second = home_of(prompt, [address for address in FLEET if address != home])
    assert place(PrefixRouter(), prompt, IDLE | {home: 10}) == home
    assert place(PrefixRouter(), prompt, IDLE | {home: 40, second: 3}) == second


def test_a_conversation_that_spilled_stays_until_that_replica_loses_its_cache():
    router, said = PrefixRouter(), text("talk", 8000)
    home = place(router, said[:1000])
    other = place(router, said[:2000], IDLE | {home: 40})
    assert other != home
    assert place(router, said[:4000]) == other
    assert place(router, said[:1000]) == home
    router.forget(other)
    assert place(router, said) == home


@pytest.mark.parametrize("address", FLEET)
def test_a_prompt_that_a_stream_took_to_a_replica_is_found_there(address):
    router = PrefixRouter()
    router.note(address, marks_of(text("A")), FLEET)
    assert place(router, text("A") + text("more")) == address


def test_prompts_too_short_to_cache_go_to_the_least_loaded():
    router = PrefixRouter()
    assert {place(router, b"hello") for _ in FLEET} == set(FLEET)


def test_memory_is_bounded():
    router = PrefixRouter()
    for n in range(8000):
        place(router, text(n // 2, 100) + text(-n, 8000), {f"{n}:1": 0, f"{n}:2": 99})
    assert len(router) <= 132_000
    assert max(map(len, (router._calls_to, router._calls_with, router._forks_after))) <= 128
    assert len(marks_of(bytes(1 << 20))) < 50


def test_the_replay_tells_routing_from_round_robin():
    trace = [([n % 25, 1000 + n], 1024) for n in range(400)]
    assert mooncake.replay(trace, mooncake.round_robin()) == (37.5, 1, 1)
    reused, peak, _ = mooncake.replay(trace, mooncake.by_prefix())
    assert reused > 44
    assert peak <= 1.25
