"""A chat route: only finished answers to calls that can repeat are stored, as the engine sent them.

A stored answer is a byte of flags, four bytes that count its tokens, and then the response in the
form of an opaque route's. A NUL stands in its `id` where the first caller's request id stood.
"""

import json
import re
import uuid
from time import time
from typing import Final

import orjson

from infercache.apis.http import (
    encoding_of,
    for_a_rewritten_body,
    response_of,
)
from infercache.apis.opaque import head_and_body, stored_form
from infercache.apis.openai_api import OpenAiApi, accepting_anything
from infercache.apis.openai_chat.prompt import prompt_of
from infercache.apis.openai_chat.request import Chat, read_chat
from infercache.apis.openai_chat.response import Completion, completion_in
from infercache.apis.openai_chat.usage import usage_in
from infercache.apis.post import Post, PostHead
from infercache.cache.api import Answers, Sharing
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Query
from infercache.config.prefixes import Prefixes, Prompt
from infercache.config.routes import CHAT
from infercache.config.settings import Rule
from infercache.protocol.digest import length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.http_response import HttpResponse
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Request
from infercache.protocol.status import Reply
from infercache.protocol.terms import Terms, terms_of
from infercache.telemetry.counters import Usage
from infercache.transport.http_headers import lines_of, values_of

_IS_STREAM: Final = 1
_IS_SAMPLED: Final = 2
_IS_PROBE: Final = 4
_HAS_ID_MARK: Final = 8
_BEFORE_THE_RESPONSE: Final = 5
_ID_MARK: Final = b"\0"
_ID_FIELD: Final = re.compile(rb'("id"\s*:\s*)("(?:[^"\\]|\\.)*")')
_LONGEST_NAME: Final = 512


class OpenAiChat(OpenAiApi):
    """The API of `/v1/chat/completions` and `/v1/completions`."""

    def __init__(self) -> None:
        super().__init__(CHAT)
        self.drifts = True
        self.reports_usage = True

    def read(self, head: PostHead, body: bytes) -> Post:
        return read_chat(head, body)

    def refusal(self, request: Request, rule: Rule) -> Reason | None:
        chat = as_chat(request)
        if not (rule.sampled or chat.asks_to_repeat):
            return Reason.SAMPLED
        if chat.is_stream and not rule.streams:
            return Reason.STREAM
        return Reason.EXTERNAL_STATE if chat.has_external_state else None

    def key(self, space: Keyspace, headers: KeyedHeaders, request: Request) -> bytes:
        chat = as_chat(request)
        keyed = [part for header in self.keyed_head(chat).of_the_body for part in header]
        parts = length_prefixed(CHAT, chat.head.line, *keyed, space.hash_bytes(chat.keyed()))
        return key_of(space, accepting_anything(headers), space.hash_bytes(parts))

    def describe(self, space: Keyspace, request: Request) -> list[tuple[str, str]]:
        chat = as_chat(request)
        return [*self.describe_head(chat), ("fields", space.brief(chat.keyed()))]

    def prompt(self, request: Request, prefixes: Prefixes) -> Prompt | None:
        return prompt_of(as_chat(request))

    def usage(self, tail: bytes) -> Usage | None:
        return usage_in(tail)

    def routing_text(self, request: Request) -> bytes | None:
        chat = as_chat(request)
        return chat.routing_text() if chat.fields else None

    def is_worth_finishing(self, request: Request) -> bool:
        """Says no to a stream, whose caller leaves in order to stop the engine."""
        return not as_chat(request).is_stream

    def terms(self, query: Query, response: HttpResponse) -> Terms | None:
        """Disregards an event stream's `no-cache`, which only stops proxies buffering."""
        if not (as_chat(query.request).is_stream and _is_event_stream(response)):
            return response.terms
        ignored = self.ignored_headers(query.model) | {b"content-type"}
        headers = [
            (name, value.lower().replace(b"no-cache", b""))
            for name, value in response.headers
            if name.lower() not in ignored
        ]
        return terms_of(headers, time())

    def sharing(self, query: Query, reply: Reply) -> Sharing:
        response = response_of(reply)
        if not self._is_shareable(query, reply):
            return Sharing.NEVER
        return Sharing.AS_IT_GROWS if _is_event_stream(response) else Sharing.WHEN_COMPLETE

    def may_pass_on(self, query: Query, part: bytes) -> bool:
        return not as_chat(query.request).is_quoted_in(part) and super().may_pass_on(query, part)

    def answers(self, query: Query, reply: Reply) -> Answers:
        chat, response = as_chat(query.request), response_of(reply)
        if not self._is_shareable(query, reply):
            return Answers([], Reason.UNCACHEABLE)
        is_stream = _is_event_stream(response)
        completion = completion_in(response.body, is_stream)
        if completion is None or not _is_an_answer(completion, chat) or _ID_MARK in response.body:
            return Answers([], Reason.UNFINISHED)
        body, headers = response.body, self.head_for_others(query, reply)
        flags = _IS_STREAM * is_stream | _IS_PROBE * chat.is_probe
        flags |= 0 if chat.asks_to_repeat else _IS_SAMPLED
        if (own := _request_id(query)) and own in (made := orjson.dumps(completion.id)):
            body = _with_id(body, completion.id, _ID_MARK.join(made.rsplit(own, 1)))
            flags, headers = flags | _HAS_ID_MARK, for_a_rewritten_body(headers)
        if not (chat.is_probe or self.may_pass_on(query, body)):
            return Answers([], Reason.UNCACHEABLE)
        start = bytes([flags]) + completion.tokens.to_bytes(_BEFORE_THE_RESPONSE - 1, "little")
        return Answers([start + stored_form(lines_of(headers), body)])

    def reply(self, query: Query, bodies: list[bytes]) -> Outcome:
        stored = bodies[0]
        head, body = head_and_body(stored[_BEFORE_THE_RESPONSE:])
        if stored[0] & _HAS_ID_MARK:
            body = body.replace(_ID_MARK, _request_id(query) or uuid.uuid4().hex.encode())
        outcome = Outcome(body)
        outcome.head = head
        outcome.tokens = int.from_bytes(stored[1:_BEFORE_THE_RESPONSE], "little")
        return outcome

    def probe(self, request: Request) -> Request:
        return as_chat(request).probe()

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        """Compares `model` and the text: as far as a probe's goes, and not at all if sampled."""
        one, other, flags = _completion(first), _completion(second), first[0] | second[0]
        if one.model != other.model or flags & _IS_SAMPLED:
            return one.model == other.model
        if flags & _IS_PROBE:
            return one.begins_like(other)
        return (one.reasoning, one.text, one.tools) == (other.reasoning, other.text, other.tools)

    def are_of_one_model(self, first: bytes, second: bytes) -> bool:
        return _completion(first).model == _completion(second).model

    def model_behind(self, request: Request) -> str:
        chat = as_chat(request)
        return f"{chat.head.target} {chat.model_field}"[:_LONGEST_NAME]

    def pack(self, request: Request) -> bytes:
        chat = as_chat(request)
        body = chat.keyed().removeprefix(b" ")
        return super().pack(Chat(chat.head, body, chat.fields))

    def _is_shareable(self, query: Query, reply: Reply) -> bool:
        """Whether a response's status and headers let other callers have it."""
        response = response_of(reply)
        if encoding_of(response) or not self.is_reusable(query, response):
            return False
        return query.may_share(lines_of(self.head_for_others(query, reply)))


OPENAI_CHAT: Final = OpenAiChat()


def as_chat(request: Request) -> Chat:
    assert isinstance(request, Chat)
    return request


def _is_event_stream(response: HttpResponse) -> bool:
    kinds = values_of(response.headers, b"content-type")
    return bool(kinds) and kinds[0].startswith(b"text/event-stream")


def _is_an_answer(completion: Completion, chat: Chat) -> bool:
    """Whether every choice that was asked for has finished, and says something."""
    if not completion.is_finished(chat.choices):
        return False
    return chat.is_probe or not completion.has_an_empty_choice


def _request_id(query: Query) -> bytes:
    """The id from which vLLM makes its reply's, as JSON writes it; empty if there is none."""
    given = as_chat(query.request).fields.get("request_id")
    for name, value in query.call.metadata:
        if name == b"x-request-id":
            given = value.decode("latin-1")
    written: bytes = orjson.dumps(given) if isinstance(given, str) else b'""'
    return written[1:-1]


def _with_id(body: bytes, old: str, new: bytes) -> bytes:
    """Replaces a response's `id`, however it is escaped, and no content that reads the same."""
    spellings = (orjson.dumps(old), json.dumps(old).encode())
    return _ID_FIELD.sub(lambda found: found[1] + new if found[2] in spellings else found[0], body)


def _completion(stored: bytes) -> Completion:
    """Reads a stored answer again."""
    body = head_and_body(stored[_BEFORE_THE_RESPONSE:])[1].replace(_ID_MARK, b"")
    return completion_in(body, bool(stored[0] & _IS_STREAM)) or Completion()
