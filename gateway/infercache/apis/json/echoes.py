"""Keeps the values of a request's ignored fields from reaching other callers.

A response may repeat such a field, under the same name and with the same value. It is stored with a
numbered hole there, which each hit fills with its own caller's value. A response that has the value
anywhere else is not stored.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final
from urllib.parse import unquote, unquote_plus

from infercache.apis.json.ignored import BLANK, Ignored

_HOLE_START: Final = b'"\\u0000hole'
"""A hole is a JSON string, so that an answer with holes can still be parsed and compared."""
_HOLE: Final = re.compile(re.escape(_HOLE_START) + rb'(\d+)"')
_ESCAPES: Final = re.compile(r"""(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+""")
_QUOTE: Final = b'"'
_BARE_JSON: Final = re.compile(r"(?:[-+.e\d,\[\]{}]|true|false|null)+")
"""What JSON can hold outside its strings."""
_DECODER: Final = json.JSONDecoder()
_TELLING_TEXT: Final = 4
_TELLING_NUMBER: Final = 8
"""A shorter value would be found inside others by chance, so it must stand as a word."""
_MOST_BYTES_SEARCHED: Final = 256 << 20
_MOST_IGNORED_BYTES: Final = 256 << 10


class EchoError(ValueError):
    """A response shows an ignored value in a way that a hit could not put right."""


def with_holes(body: bytes, ignored: list[Ignored]) -> bytes:
    """Puts a hole in place of each field that repeats one of `ignored`. Raises EchoError."""
    if _QUOTE not in body:
        return body
    if _HOLE_START in body or sum([len(each.text) for each in ignored]) > _MOST_IGNORED_BYTES:
        raise EchoError
    if not (ignored and body.lstrip().startswith((b"{", b"["))):
        return body  # a caller's value must not be written into a page
    numbers: dict[tuple[str, str], list[int]] = {}
    for number, field in enumerate(ignored):
        if field.text not in BLANK:
            numbers.setdefault((field.name, _meaning(_value_of(field))), []).append(number)
    if not numbers:
        return body
    text, copied = body.decode(errors="surrogateescape"), 0
    pieces: list[str] = []
    names = "|".join({re.escape(name) for name, _ in numbers})
    # The search begins at the quote, as one that began at the comma would stop at every number.
    for found in re.finditer(rf'"({names})"\s*:\s*', text):
        if found.end() < copied or not _begins_a_member(text, found.start()):
            continue
        try:
            value, end = _DECODER.raw_decode(text, found.end())
            repeated = numbers.get((found[1], _meaning(value)), [])
        except (ValueError, RecursionError):
            raise EchoError from None
        if len(repeated) > 1:
            raise EchoError  # the next caller's two values may differ
        if repeated:
            pieces += [text[copied : found.end()], f'{_HOLE_START.decode()}{repeated[0]}"']
            copied = end
    return "".join([*pieces, text[copied:]]).encode(errors="surrogateescape")


def filled(body: bytes, ignored: list[Ignored]) -> bytes:
    """Fills an answer's holes with a caller's own values."""
    if not (ignored and _QUOTE in body and _HOLE_START in body):
        return body
    return _HOLE.sub(lambda hole: ignored[int(hole[1])].text, body)


def check_unquoted(
    answer: bytes, ignored: Iterable[Ignored], elements: Sequence[bytes] = ()
) -> None:
    """Raises EchoError if an answer has any of these values outside its holes, however spelt.

    `elements` are further parts of the answer, each of which is valid JSON.
    """
    wanted = {text for field in ignored for text in _spellings(_value_of(field))}
    if not wanted:
        return
    # Most of a batch's bytes are vectors, in which only a number or a literal could stand.
    is_bare = any(map(_BARE_JSON.fullmatch, wanted))
    answer = b" ".join([answer, *[each for each in elements if is_bare or _QUOTE in each]])
    if len(wanted) * len(answer) > _MOST_BYTES_SEARCHED:
        raise EchoError
    for text in _readings(_HOLE.sub(b'""', answer).decode(errors="replace")):
        lower = text.lower()
        if any(_shows(lower, each) for each in wanted):
            raise EchoError


def _begins_a_member(text: str, at: int) -> bool:
    """Whether `{` or `,` stands before this place, but for white space."""
    while at and text[at - 1].isspace():
        at -= 1
    return text.endswith(("{", ","), 0, at)


def _readings(text: str) -> set[str]:
    """Returns a text as it is, and with the escapes of JSON, of URLs and of HTML undone."""
    plain = _unescaped(text)
    inner = _unescaped(plain)  # a string may hold JSON of its own
    return {text, plain, inner, unquote(inner), unquote_plus(inner), html.unescape(inner)}


def _unescaped(text: str) -> str:
    if "\\" not in text:
        return text
    return _ESCAPES.sub(lambda run: str(json.loads(f'"{run[0]}"')), text)


def _value_of(field: Ignored) -> Any:
    try:
        return json.loads(field.text)
    except (ValueError, RecursionError):
        raise EchoError from None


def _meaning(value: Any) -> str:
    """Writes a value in one spelling, by which `1`, `1.0`, `"1"` and `true` still differ."""
    return json.dumps(value, sort_keys=True)


def _spellings(value: Any) -> Iterator[str]:
    """Yields, in lower case, each way in which a server may write each scalar in a value."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each
        elif each is not None and each != "":
            yield str(each).lower()
            if isinstance(each, float) and each.is_integer():
                yield str(int(each))


def _shows(text: str, wanted: str) -> bool:
    """Whether a text holds a value by more than chance."""
    if wanted not in text:
        return False
    is_number = wanted.lstrip("-").replace(".", "").isdigit()
    if len(wanted) >= (_TELLING_NUMBER if is_number else _TELLING_TEXT):
        return True
    # A whole number may come back as `7.0`, but `7.25` and `0.7` are other numbers.
    word = rf"(?<![0-9a-z])(?<!\d\.){re.escape(wanted)}(?:\.0+)?(?![0-9a-z]|\.\d)"
    return re.search(word, text) is not None
