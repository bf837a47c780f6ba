"""Verification of chat answers is cheap, finds new weights, and lets greedy output drift."""

import json

import pytest

from tests.chat.engine import Engine, ask, chat

QUESTIONS = [f"q{number}" for number in range(6)]


async def run(rest, verifications, questions=QUESTIONS, **fields):
    """Asks every question again and again, with one verification due each time round."""
    statuses = []
    for turn in range(verifications):
        rest.clock.advance(31)
        for text in questions[turn % len(questions) :] + questions[: turn % len(questions)]:
            statuses.append((await ask(rest, chat(text, **fields))).status)
            await rest.verified()
    return statuses


@pytest.mark.parametrize("fields", [{}, {"stream": True, "stream_options": {}}, {"max_tokens": 3}])
async def test_a_verification_asks_for_a_few_tokens(start, engine, fields):
    rest = await start({"streams": True})
    assert await run(rest, 2, ["a"], **fields) == ["miss", "hit"]
    assert engine.asked[1:] == [chat("a", max_tokens=fields.get("max_tokens", 8))]
    assert rest.counts("chat").verifications == {"same": 1}


@pytest.mark.parametrize("drifting", [["q0"], ["q0", "q3"]])
async def test_answers_that_drift_cost_no_hit(rest, engine, drifting):
    await run(rest, 1)
    engine.drifts = drifting.__contains__
    assert set(await run(rest, 18)) == {"hit"}
    assert set(rest.counts("chat").verifications) == {"same", "drifted"}


@pytest.mark.parametrize("questions", [["a"], QUESTIONS])
async def test_other_weights_under_the_same_name_are_noticed_in_three_verifications(
    rest, engine, questions
):
    await run(rest, 2, questions)
    engine.weights = "new"
    await run(rest, 3, questions)
    assert rest.counts("chat").verifications["changed"] == 1
    for text in questions:
        assert b"new-" in (await ask(rest, chat(text))).body


async def test_new_weights_are_noticed_though_one_answer_stays_the_same(rest, engine):
    await run(rest, 1)
    engine.drifts = lambda text: text != "q0"
    await run(rest, 4)
    assert rest.counts("chat").verifications["changed"] == 1


@pytest.mark.parametrize("temperature", [0, 1])
async def test_another_model_is_noticed_at_once(start, engine, temperature):
    rest = await start({"sampled": True})
    await run(rest, 1, ["a"], temperature=temperature)
    engine.models = ("other",)
    await run(rest, 1, ["a"], temperature=temperature)
    assert (await ask(rest, chat("a", temperature=temperature))).json["model"] == "other"


async def test_the_text_of_a_sampled_answer_is_not_compared(start, engine):
    rest = await start({"sampled": True})
    await run(rest, 1, temperature=1)
    engine.weights = "whatever"
    assert set(await run(rest, 5, temperature=1)) == {"hit"}


def saying(content, finish_reason="stop", tool=None, **more):
    calls = {"tool_calls": [{"function": {"name": tool}}]} if tool else {}
    choice = {"message": {"content": content, **calls, **more}, "finish_reason": finish_reason}
    return json.dumps({"choices": [choice]}).encode()


@pytest.mark.parametrize(
    ("stored", "probed", "verdict"),
    [
        (saying("12"), saying("1", "length"), "same"),
        (saying("caf é"), saying("caf \ufffd", "length"), "same"),
        (saying(None, tool="f"), saying("<tool_call>", "length"), "same"),
        (saying("a", reasoning="so I"), saying(None, "length", reasoning="so"), "same"),
        (saying("1"), saying("12"), "drifted"),
        (saying("12"), saying("1"), "drifted"),
        (saying("12"), saying(""), "drifted"),
        (saying("Yes"), saying("Yes, but", "length"), "drifted"),
        (saying("Yes"), saying(None, "length", reasoning="so"), "drifted"),
        (saying(None, tool="f"), saying(None, tool="g"), "drifted"),
        (saying(None, tool="f"), saying("No"), "drifted"),
    ],
    ids=range(11),
)
async def test_only_an_answer_that_was_cut_short_may_be_the_start_of_another(
    rest, engine, stored, probed, verdict
):
    for body in (stored, probed):
        engine.answer(body=body)
        await run(rest, 1, ["a"])
    assert rest.counts("chat").verifications == {verdict: 1}


async def test_no_old_replicas_answer_outlives_a_rollout(start, engine):
    async with Engine() as second:
        rest = await start(upstreams={"default": {"urls": [engine.url, second.url]}})
        await run(rest, 1)
        second.weights, second.models = "new", ("next",)
        while not rest.counts("chat").verifications.keys() - {"same", "drifted"}:
            await run(rest, 1)
        answers = [await ask(rest, chat(text)) for text in QUESTIONS]
        assert {each.headers["infercache-reason"] for each in answers} == {"replicas-differ"}

        engine.weights, engine.models = "new", ("next",)
        rest.clock.advance(3)
        await rest.poll()
        await rest.verified()
        for status in ("miss", "hit"):
            answers = [await ask(rest, chat(text)) for text in QUESTIONS]
            assert {(each.status, b"new-" in each.body) for each in answers} == {(status, True)}
