"""Cuts the response to a JSON batch into a stored row for each element, and joins rows again.

A stored row is `ROW_MARK`, one line of JSON that `Row` describes, and then its element's text.
"""

import re
from typing import Any, Final, NamedTuple

import orjson

from infercache.apis.compare_json import same_json
from infercache.apis.json.echoes import check_unquoted, filled, with_holes
from infercache.apis.json.request import JsonPost, has_list_of
from infercache.apis.json.text import compact, elements, list_of, members, object_of, swap
from infercache.apis.usage_shares import shares, total
from infercache.cache.comparison import Comparison
from infercache.protocol.request import BatchTooLargeError, MixedAnswersError, UnsplittableError

ROW_MARK: Final = b"\xff\xff\xff\xff"
"""No whole answer begins with this, as those begin with the length of their header lines."""
_MOST_BYTES: Final = 32 << 20
_MOST_BYTES_BESIDE_LIST: Final = 4096
"""Each row repeats what the response says beside its list."""
_TOKEN_COUNTS: Final = ("usage", "prompt_eval_count")
_WORD: Final = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_COUNTING: Final = frozenset(["count", "n", "num", "number", "total"])
_MEASURING: Final = _COUNTING | {"len", "length", "size"}
_ELEMENTS: Final = frozenset(["input", "instance", "item", "prediction", "result"])
_OF_THE_MODEL: Final = ("model", "model_name", "model_version")


class FieldsDifferError(UnsplittableError):
    """Rows came with different values in the fields beside their lists."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__()
        self.paths = paths


class TiedToItsBatchError(ValueError):
    """A response holds only for its own batch. The message completes "the response ..."."""


class Row(NamedTuple):
    """What is stored for one element."""

    head: str
    """The response's header lines."""
    envelope: str
    """The response with an empty list, and with null for each of `counts`."""
    counts: dict[str, Any]
    """This element's share of each field that adds up over a batch."""
    element: bytes

    def stored(self) -> bytes:
        return b"".join([ROW_MARK, orjson.dumps(self[:3]), b"\n", self.element])

    def as_a_response(self, list_path: list[str]) -> bytes:
        """Writes the row as the response to its element alone, less its counts."""
        return swap(self.envelope.encode(), list_path, list_of([self.element]))[0]


def row_in(stored: bytes) -> Row:
    end = stored.index(b"\n")
    head, envelope, counts = orjson.loads(stored[len(ROW_MARK) : end])
    return Row(head, envelope, counts, stored[end + 1 :])


def cut_response(head: bytes, body: bytes, request: JsonPost) -> list[Row]:
    """Makes a row for each element of a request.

    Raises UnsplittableError if the response's list has another length, and ValueError if this
    response cannot be stored for another reason.
    """
    if len(body) > _MOST_BYTES:
        raise BatchTooLargeError
    count, batch = request.rows, request.batch()
    envelope, listed = swap(compact(body), request.layout.response_list, b"[]")
    answers = elements(listed, count)
    if answers is None or len(answers) != count:
        raise UnsplittableError
    if _are_numbered(answers):
        raise TiedToItsBatchError("numbers its answers by their places in the batch")
    if len(envelope) > _MOST_BYTES_BESIDE_LIST:
        raise TiedToItsBatchError("has over 4 KiB beside its list")
    if batch.has_ignored:
        envelope = with_holes(envelope, batch.ignored_beside)
        answers = [
            with_holes(answer, batch.ignored_beside + inside)
            for answer, inside in zip(answers, batch.ignored_inside, strict=True)
        ]
        ignored = [each for some in (batch.ignored_beside, *batch.ignored_inside) for each in some]
        check_unquoted(head + envelope, ignored, answers)
    if has_list_of(orjson.loads(envelope), count):
        raise TiedToItsBatchError("has a second list as long as the batch")
    envelope, counts = _without_counts(envelope, request)
    if _may_count(orjson.loads(envelope), count):
        raise TiedToItsBatchError("has a field that may count the batch's elements")
    lines, beside = head.decode("latin-1"), envelope.decode()
    return [Row(lines, beside, counts[at], answer) for at, answer in enumerate(answers)]


def join_rows(rows: list[Row], request: JsonPost, comparison: Comparison) -> bytes:
    """Makes the body of a response. What it says beside its list is taken from the first row.

    Raises UnsplittableError if the rows differ there, other than as `comparison` allows.
    """
    first, batch = rows[0], request.batch()
    envelope = first.envelope.encode()
    for other in {row.envelope for row in rows} - {first.envelope}:
        if not same_json(envelope, other.encode(), comparison):
            if any(path in _OF_THE_MODEL for path in comparison.differing):
                raise MixedAnswersError
            raise FieldsDifferError(comparison.differing)
    if first.counts:
        sums = total([row.counts for row in rows])
        envelope = object_of(members(envelope) | {name: orjson.dumps(sums[name]) for name in sums})
    answers = [row.element for row in rows]
    if batch.has_ignored:
        envelope = filled(envelope, batch.ignored_beside)
        answers = [
            filled(answer, batch.ignored_beside + inside)
            for answer, inside in zip(answers, batch.ignored_inside, strict=True)
        ]
    return swap(envelope, request.layout.response_list, list_of(answers))[0]


def _are_numbered(answers: list[bytes]) -> bool:
    """Whether the answers' `index` fields are the places in their batch, in any order."""
    if not all(each.startswith(b"{") and b'"index":' in each for each in answers):
        return False
    places = {members(each).get("index") for each in answers}
    return places == {b"%d" % place for place in range(len(answers))}


def _without_counts(envelope: bytes, request: JsonPost) -> tuple[bytes, list[dict[str, Any]]]:
    """Takes out the fields that count tokens or elements, and gives each element its share."""
    counts: list[dict[str, Any]] = [{} for _ in request.elements]
    if not envelope.startswith(b"{"):
        return envelope, counts
    fields = members(envelope)
    for name, text in fields.items():
        if name in _TOKEN_COUNTS:
            weights = [len(each) for each in request.elements]
        elif text == b"%d" % request.rows and _counts_elements(name, request):
            weights = [1] * request.rows
        else:
            continue
        if name not in request.layout.response_list[:1]:
            for row, share in zip(counts, shares(orjson.loads(text), weights), strict=True):
                row[name] = share
            fields[name] = b"null"
    return object_of(fields), counts


def _counts_elements(name: str, request: JsonPost) -> bool:
    """Whether a field's name says that it counts a batch: `num_inputs` does, `num_classes` not."""
    words = _words(name) - {"of"}
    if words in ({"count"}, {"batch", "size"}):
        return True
    lists = _words(" ".join(request.layout.request_list + request.layout.response_list))
    counted = words - _COUNTING
    return 0 < len(counted) < len(words) and counted <= _ELEMENTS | lists


def _may_count(value: Any, count: int) -> bool:
    """Whether a parsed value has a field, at any depth, that is named as a count and is this."""
    return isinstance(value, dict) and any(
        (type(each) is int and each == count and not _MEASURING.isdisjoint(_words(name)))
        or _may_count(each, count)
        for name, each in value.items()
    )


def _words(name: str) -> set[str]:
    """Splits a name in any style into its words, in lower case and with no plural `s`."""
    return {word.lower().removesuffix("s") for word in _WORD.findall(name)}
