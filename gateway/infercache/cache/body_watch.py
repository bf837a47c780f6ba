"""Finds what in a route's JSON bodies, other than their input, keeps its calls from hitting.

An input that never repeats looks just like a request id. So a field is blamed only if its name says
that it identifies the call, or if the answers show that only the rest of the body changes them.
"""

import re
from collections.abc import Collection
from typing import Any, Final

import orjson
from cachetools import LRUCache

from infercache.cache.novelty import Novelty
from infercache.cache.plan import Query
from infercache.config.routes import OPAQUE, Route
from infercache.telemetry.counters import Culprit

LARGEST_BODY: Final = 256 << 10
_REMEMBERED: Final = 4096
_MOST_FIELDS: Final = 64
_DEEPEST: Final = 4
_LONGEST_PATH: Final = 128
_FEWEST_ANSWERS: Final = 3
"""How many different answers show that the rest of a body is what the model reads."""
_YEAR_2001: Final = 1e9
_NAMES_THE_CALL: Final = re.compile(
    r"(?:^|[._-])(?:(?:req|request|trace|span|correlation|call)[._-]?(?:uu)?id"
    r"|traceparent|nonce|idempotency[_-]?key|sent[_-]?at)$",
    re.IGNORECASE,
)
_ID_OR_TIME: Final = re.compile(r"(?:\d{4}-\d\d-\d\d )?[\w:.+=-]{1,80}", re.ASCII)

_Fields = dict[str, Any]
"""The values in a JSON object, by their dotted paths."""


class BodyWatch:
    """Compares each miss's body with those of earlier misses. It keeps hashes, and no value."""

    def __init__(self) -> None:
        self._novelty = Novelty()
        self._spellings: LRUCache[int, int] = LRUCache(_REMEMBERED)
        """The last text of each document."""
        self._answers: LRUCache[int, int | None] = LRUCache(_REMEMBERED)
        """The last answer to each body, less some of its fields. None if it was not seen."""
        self._variety: LRUCache[int, set[int]] = LRUCache(_REMEMBERED)
        """For each set of fields, a few of the answers that stayed the same as those changed."""

    def note_miss(self, query: Query, route: Route, body: bytes, response: bytes | None) -> None:
        """Blames a miss on white space or on fields, if it repeats an earlier one but for those."""
        try:
            document = orjson.loads(body)
            target = hash((query.model.name, query.api.model_behind(query.request)))
            if route.api == OPAQUE and self._is_respelt(query, target, document, body):
                query.model.counts.blame(Culprit.WHITE_SPACE, (), 1)
            elif isinstance(document, dict):
                fields = _fields_of(document, route.ignore_fields)
                self._note_fields(query, target, fields, response)
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return

    def _is_respelt(self, query: Query, target: int, document: Any, body: bytes) -> bool:
        """Whether the last call with this document differed only in white space."""
        squeezed = body.translate(None, b" \t\r\n")
        content = hash((target, query.call.keyed.pairs, orjson.dumps(document), squeezed))
        spelling = hash(body)
        last, self._spellings[content] = self._spellings.get(content, spelling), spelling
        return last != spelling

    def _note_fields(
        self, query: Query, target: int, fields: _Fields, response: bytes | None
    ) -> None:
        """Tries a body without the fields that name its call, and then without all that are new."""
        model, counts = query.model.name, query.model.counts
        new = sorted(
            path
            for path, value in fields.items()
            if _may_be_id_or_time(value) and self._novelty.is_always_new(model, path, value)
        )
        ids = tuple([path for path in new if _NAMES_THE_CALL.search(path)])
        if 0 < len(ids) < len(fields) and self._swap_answer(target, fields, ids, None)[0]:
            counts.blame(Culprit.FIELDS, ids, 1)
            return
        if response is None or not len(ids) < len(new) < len(fields):
            return
        paths, answer = tuple(new), _hash_of_answer(response, new)
        is_repeat, last = self._swap_answer(target, fields, paths, answer)
        if is_repeat and last != answer:
            counts.blame(Culprit.INPUT, paths, 1)
        elif is_repeat:
            variety = self._variety.setdefault(hash((model, paths)), set())
            if len(variety) < _FEWEST_ANSWERS:
                variety.add(answer)
            else:
                counts.blame(Culprit.FIELDS, paths, 1)

    def _swap_answer(
        self, target: int, fields: _Fields, without: tuple[str, ...], answer: int | None
    ) -> tuple[bool, int | None]:
        """Notes the answer to a body less some fields. Returns whether it had one, and which."""
        rest = {path: value for path, value in fields.items() if path not in without}
        content = hash((target, without, orjson.dumps(rest)))
        before = content in self._answers, self._answers.get(content)
        self._answers[content] = answer
        return before


def _fields_of(document: Any, ignored: Collection[str] = ()) -> _Fields:
    """Flattens an object. A list, or an object whose fields no path could name, is one value."""
    fields: _Fields = {}
    waiting = [("", document, 0)]
    room = _MOST_FIELDS
    while waiting:
        path, value, depth = waiting.pop()
        if (
            isinstance(value, dict)
            and depth < _DEEPEST
            and 0 < len(value) <= room
            and all("." not in name and len(path + name) < _LONGEST_PATH for name in value)
        ):
            room -= len(value)
            inner = [(f"{path}.{name}" if depth else name, each) for name, each in value.items()]
            waiting += [(at, each, depth + 1) for at, each in inner if at not in ignored]
        else:
            fields[path] = value
    return fields


def _may_be_id_or_time(value: Any) -> bool:
    if isinstance(value, str):
        return _ID_OR_TIME.fullmatch(value) is not None
    return type(value) is int or (type(value) is float and value > _YEAR_2001)


def _hash_of_answer(response: bytes, paths: list[str]) -> int:
    """Hashes a response, less the fields that are named as these request fields are."""
    try:
        fields = _fields_of(orjson.loads(response))
    except orjson.JSONDecodeError:
        return hash(response)
    echoes = {path.rpartition(".")[2] for path in paths}
    kept = {path: each for path, each in fields.items() if path.rpartition(".")[2] not in echoes}
    return hash(orjson.dumps(kept))
