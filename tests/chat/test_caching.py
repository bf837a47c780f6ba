"""Which chat calls are cached, under which key, and what a hit gives back."""

import json

import pytest
from aiohttp import web

from infercache.apis.on_behalf import post_on_behalf
from infercache.config.routes import Route
from tests.chat.engine import CHAT, ask, chat, event
from tests.rest.clients import message
from tests.support.scripted import Gate, until

TOOL = {"type": "function", "function": {"name": "f", "parameters": {"a": 1, "b": 2}}}


def labels(answer):
    return answer.status, answer.headers.get("infercache-reason")


def showing(**part):
    return chat(messages=[{"role": "user", "content": [{"type": "text", "text": "a"}, part]}])


@pytest.mark.parametrize(
    "fields",
    [
        chat(),
        chat(temperature=0.0),
        chat(temperature=None, seed=0),
        chat(temperature=0.9, seed=7),
        chat("see https://example.com/a.png"),
        showing(type="image_url", image_url={"url": "data:image/png;base64,AAAA"}),
        showing(type="video", video=["data:image/png;base64,AAAA"]),
        showing(type="input_audio", input_audio={"data": "AAAA"}),
    ],
)
async def test_a_call_that_can_repeat_hits_with_the_same_bytes(rest, engine, fields):
    miss, hit = await ask(rest, fields), await ask(rest, fields)
    assert (miss.status, hit.status, hit.body, engine.asked) == ("miss", "hit", miss.body, [fields])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (chat(temperature=None), "sampled"),
        (chat(temperature=0.1), "sampled"),
        (chat(temperature=False), "sampled"),
        (chat(temperature=None, seed=-1), "sampled"),
        (chat(temperature=None, seed=2**32 - 1), "sampled"),
        (chat(stream=True), "stream"),
        (chat(store=True), "external-state"),
        (chat(web_search_options={}), "external-state"),
        (showing(type="image_url", image_url={"url": "https://example.com/a"}), "external-state"),
        (showing(type="image_url", image_url="/data/a.png"), "external-state"),
        (showing(type="video", video=["https://example.com/1.jpg"]), "external-state"),
        (showing(input_audio={"data": "https://example.com/a.wav"}), "external-state"),
        (chat(session_params={"id": "1"}), "external-state"),
        (showing(type="file", file={"file_id": "file-1"}), "external-state"),
    ],
)
@pytest.mark.parametrize("cache", [True, "shadow"])
async def test_any_other_is_bypassed_with_its_reason(start, engine, fields, reason, cache):
    rest = await start({"cache": cache})
    answers = [await ask(rest, fields) for _ in range(2)]
    assert {each.status for each in answers} == {"bypass"}
    assert cache == "shadow" or labels(answers[1]) == ("bypass", reason)
    assert (len(engine.asked), rest.entries_in_memory()) == (2, 0)


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"input": "a", "temperature": 0}'])
async def test_a_body_that_is_no_chat_is_never_cached(rest, engine, body):
    engine.answer(body=b"ok")
    assert labels(await ask(rest, body)) == ("bypass", "invalid-request")


@pytest.mark.parametrize(
    ("rule", "fields"), [("sampled", {"temperature": 1}), ("streams", {"stream": True})]
)
async def test_a_rule_can_cache_those_too(start, rule, fields):
    rest = await start({rule: True})
    miss, hit = await ask(rest, chat(**fields)), await ask(rest, chat(**fields))
    assert (miss.status, hit.status, hit.body) == ("miss", "hit", miss.body)
    assert hit.headers["content-type"] == miss.headers["content-type"]


async def test_spelling_order_and_who_asks_are_not_keyed(rest):
    fields = chat("é", tools=[TOOL])
    await ask(rest, fields)
    others = [
        json.dumps(fields, indent=2, ensure_ascii=False).encode(),
        dict(reversed(fields.items())),
        fields | {"user": "someone", "request_id": "another"},
    ]
    assert [(await ask(rest, each)).status for each in others] == ["hit"] * 3


async def test_all_else_is_keyed(rest):
    turned = {"type": "function", "function": {"name": "f", "parameters": {"b": 2, "a": 1}}}
    plain = json.dumps(chat())[:-1]
    calls = [
        chat(),
        chat(model="n"),
        chat(a_new_field=1),
        chat(cache_salt="a"),
        chat(tools=[TOOL]),
        chat(tools=[turned]),
        chat(seed=2**64),
        chat(seed=2**64 + 1),
        chat(top_k=2),
        f'{plain}, "top_k": 1, "top_k": 2}}'.encode(),
    ]
    for status in ("miss", "hit"):
        assert [(await ask(rest, each)).status for each in calls] == [status] * len(calls)


def choice(content="a", finish_reason="stop", **more):
    return {"message": {"content": content, **more}, "finish_reason": finish_reason}


@pytest.mark.parametrize(
    ("document", "is_stored"),
    [
        ({"choices": [choice(finish_reason="length")]}, True),
        ({"choices": [choice(None, "tool_calls", tool_calls=[{"id": "1"}])]}, True),
        ({"choices": [{"text": "a", "finish_reason": "stop"}]}, True),
        ({"choices": []}, False),
        ({"choices": [choice(finish_reason=None)]}, False),
        ({"choices": [choice(finish_reason="abort")]}, False),
        ({"choices": [choice(" \n")]}, False),
        ({"choices": [choice(), choice("")]}, False),
        ({"choices": [choice()], "error": {"message": "a"}}, False),
        ({"choices": "a"}, False),
        ([], False),
    ],
)
async def test_only_a_finished_answer_is_stored(rest, engine, document, is_stored):
    engine.answer(body=json.dumps(document).encode())
    answer = await ask(rest)
    assert (answer.json, labels(answer)) == (
        document,
        ("miss", None if is_stored else "unfinished"),
    )
    assert rest.entries_in_memory() == is_stored


WORD = event({"choices": [{"index": 0, "delta": {"content": "a"}}]})
END = event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
DONE = b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    ("stream", "choices", "is_stored"),
    [
        (b": keep-alive\n\n" + WORD + END + DONE, 1, True),
        ((WORD + END).replace(b"\n", b"\r\n"), 1, True),
        (WORD + DONE, 1, False),
        (END + DONE, 1, False),
        (WORD + END + DONE, 2, False),
        (WORD + END[:-1], 1, False),
        (WORD + END + event({"error": {"message": "a"}}) + DONE, 1, False),
        (WORD + END + b'error: {"message": "a"}\n\n' + DONE, 1, False),
        (WORD + END + b"event: error\ndata: {}\n\n", 1, False),
    ],
)
async def test_only_a_finished_stream_is_stored(start, engine, stream, choices, is_stored):
    rest = await start({"streams": True})
    engine.answer(body=stream, content_type="text/event-stream")
    answers = [await ask(rest, chat(stream=True, n=choices)) for _ in range(2)]
    assert [each.body for each in answers] == [stream] * 2
    assert answers[1].status == ("hit" if is_stored else "miss")


async def test_a_stream_that_says_no_store_is_not_stored(start, engine):
    rest = await start({"streams": True})
    headers = {"content-type": "text/event-stream", "cache-control": "no-cache, no-store"}
    engine.answer(body=WORD + END, headers=headers)
    assert labels(await ask(rest, chat(stream=True))) == ("miss", "uncacheable")


@pytest.mark.parametrize("stream", [None, True])
@pytest.mark.parametrize("where", ["header", "body"])
async def test_a_hit_has_an_id_made_from_its_own_request_id(start, stream, where):
    def asking(given):
        if where == "header":
            return ask(rest, chat(stream=stream), {"x-request-id": given} if given else None)
        return ask(rest, chat(stream=stream, request_id=given))

    rest = await start({"streams": True})
    first, second, third = [await asking(each) for each in ("alices-own", 'bob"s', None)]
    assert [second.status, third.status] == ["hit", "hit"]
    assert second.body == first.body.replace(b"alices-own", b'bob\\"s')
    assert b'"chatcmpl-' in third.body and b"alice" not in third.body and b"\0" not in third.body


@pytest.mark.parametrize("user", ["alice", "bo", "zoë"])
async def test_an_answer_that_quotes_its_user_is_not_stored(rest, engine, user):
    engine.answer(body=json.dumps({"choices": [choice()], "user": user}).encode())
    assert labels(await ask(rest, chat(user=user))) == ("miss", "uncacheable")


async def test_content_that_reads_like_the_request_id_is_left_alone(rest, engine):
    engine.answer(body=json.dumps({"id": "42", "choices": [choice("42")]}).encode())
    await ask(rest, chat(request_id="42"))
    hit = await ask(rest, chat(request_id="43"))
    assert (hit.status, hit.json) == ("hit", {"id": "43", "choices": [choice("42")]})


async def test_a_request_id_that_the_engine_escapes_is_replaced_too(rest):
    await ask(rest, chat(request_id="zoë's"))
    hit = await ask(rest, chat(request_id="mine"))
    assert (hit.status, hit.json["id"]) == ("hit", "chatcmpl-mine")


@pytest.mark.parametrize(
    ("prompt", "is_stored"), [(["a", "b"], False), ([[1], [2]], False), ([1, 2], True)]
)
async def test_each_prompt_of_a_batch_needs_its_choice(start, engine, prompt, is_stored):
    rest = await start({"streams": True})
    engine.answer(body=WORD + END + DONE, content_type="text/event-stream")
    await ask(rest, chat(messages=None, prompt=prompt, stream=True))
    assert rest.entries_in_memory() == is_stored


def test_a_packed_request_keeps_its_key_though_escapes_would_make_it_too_long():
    body = json.dumps(chat("语" * 200_000), ensure_ascii=False).encode()
    api, post = post_on_behalf([Route(path=CHAT, api="openai-chat")], CHAT, (), body)
    assert api.unpack(api.pack(post)).keyed() == post.keyed()


@pytest.mark.parametrize("given", ["a1", "alices-own"])
@pytest.mark.parametrize("where", ["header", "body"])
async def test_a_stream_that_joins_another_has_its_own_id(start, engine, where, given):
    def asking(own):
        if where == "header":
            return ask(rest, chat(stream=True), {"x-request-id": own})
        return ask(rest, chat(stream=True, request_id=own))

    rest, engine.gate = await start({"streams": True}), Gate()
    first = asking(given)
    await until(lambda: rest.lookups() == 2)  # its lookup is counted, and it is reading
    second = asking("mine")
    await until(lambda: rest.lookups() == 3)
    engine.gate.open()
    assert (await second).body == (await first).body.replace(given.encode(), b"mine")
    assert ((await second).status, len(engine.asked)) == ("coalesced", 1)


async def open_stream(rest):
    raw = await rest.connect()
    raw.send(message(json.dumps(chat(stream=True)).encode(), start=f"POST {CHAT} HTTP/1.1"))
    head = await raw.head()
    await raw.reader.readuntil(b"w-hi-0")
    return raw, head.status


async def test_identical_streams_share_a_generation_that_outlasts_its_first_caller(start, engine):
    rest, engine.gate = await start({"streams": True}), Gate()
    (first, its_status), (second, other_status) = await open_stream(rest), await open_stream(rest)
    first.writer.close()
    await until(lambda: len(rest.rest_connections()) == 1)
    engine.gate.open()
    assert b"w-hi-19" in await second.reader.readuntil(b"[DONE]")
    assert (its_status, other_status, len(engine.asked)) == ("miss", "coalesced", 1)


@pytest.mark.parametrize("streams", [False, True])
async def test_the_last_caller_to_leave_cancels_a_stream(start, engine, streams):
    rest, engine.gate = await start({"streams": streams}), Gate()
    raw, _ = await open_stream(rest)
    assert rest.replicas()[0].load == 1
    raw.writer.close()
    await until(lambda: engine.cancelled and not rest.replicas()[0].load)
    assert rest.entries_in_memory() == 0


async def test_the_gateways_own_errors_have_openais_shape(start, engine):
    rest = await start(limits={"message_size": "64KiB"})
    too_large = await ask(rest, chat("a" * 70_000))
    not_cached = await ask(rest, headers={"cache-control": "only-if-cached"})
    await engine.__aexit__()
    down = await ask(rest)
    await engine.__aenter__()
    assert [each.code for each in (too_large, not_cached, down)] == [413, 404, 503]
    for answer, words in [(too_large, "message_size"), (not_cached, "cached"), (down, "reach")]:
        assert words in answer.error["message"]


async def test_an_engines_own_error_passes_as_it_came(rest, engine):
    async def refuse(_request):
        return web.Response(status=400, body=b'{"detail": "no"}')

    engine.handler = refuse
    assert (await ask(rest)).json == {"detail": "no"}
