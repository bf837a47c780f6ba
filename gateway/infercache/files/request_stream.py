"""Reads many requests from one file, a record at a time: JSON Lines, an array, or bare objects."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

from infercache.errors import ConfigError
from infercache.files.json_text import LARGEST_TEXT, JsonText, reading
from infercache.files.request_file import request_from
from infercache_protos import inference

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_WITHIN_RECORD = re.compile(rf"{_STRING}|[{{}}\[\]]")
_BETWEEN_RECORDS = re.compile(rf"[{{\[\]]|{_STRING}|[^\s,][^{{\]\n]*")
_WHOLE_REQUEST = re.compile(r'\{.*"model_?[nN]ame".*\}\s*')
_UNDECODED = re.compile("[\udc80-\udcff]")
_LINES_TO_JUDGE_BY = 5

Lines = Iterable[tuple[int, str]]


class Record(NamedTuple):
    line: int
    request: inference.ModelInferRequest | None
    problem: str = ""
    """Why there is no request. It starts with FILE:LINE."""


def read_requests(name: str, stream: BinaryIO) -> Iterator[Record]:
    """A bad record is yielded as one. Raises ConfigError if the file cannot be read on."""
    lines = _lines(name, stream)
    head: list[tuple[int, str]] = []
    filled = []
    for number, line in lines:
        if line.strip() or head:
            head.append((number, line))
        if line.strip():
            filled.append(line)
        if len(filled) == _LINES_TO_JUDGE_BY:
            break
    if not filled:
        raise ConfigError(f"{name}: is empty")
    every_line = chain(head, lines)
    # Taken a line at a time, a record with a bracket missing cannot swallow those after it.
    texts = every_line if _is_json_lines(filled) else _split(name, every_line)
    for number, text in texts:
        if text.strip():
            yield _record(name, number, text.rstrip())


def _record(name: str, line: int, text: str) -> Record:
    if _UNDECODED.search(text):
        return Record(line, None, f"{name}:{line}: is not UTF-8 text; save it as UTF-8")
    try:
        # Files that were joined with `cat` each bring their byte order mark.
        return Record(line, request_from(JsonText(name, text.removeprefix("\ufeff"), line)))
    except ConfigError as error:
        return Record(line, None, str(error))


def _lines(name: str, stream: BinaryIO) -> Iterator[tuple[int, str]]:
    with reading(name):
        yield from _decoded_lines(name, stream)


def _decoded_lines(name: str, stream: BinaryIO) -> Iterator[tuple[int, str]]:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    text = io.TextIOWrapper(buffered, encoding, errors="surrogateescape")
    number = 0
    try:
        while line := text.readline(LARGEST_TEXT):
            number += 1
            if len(line) == LARGEST_TEXT:
                raise ConfigError(f"{name}:{number}: is over 512MiB; write one request a line")
            yield number, line
    except UnicodeError:
        raise ConfigError(f"{name}: is not {encoding} text throughout; save it as UTF-8") from None


def _is_json_lines(first_lines: list[str]) -> bool:
    if first_lines[0].lstrip().startswith("["):
        return False
    return any(_WHOLE_REQUEST.fullmatch(line) for line in first_lines)


def _split(name: str, lines: Lines) -> Iterator[tuple[int, str]]:
    """The items of an array, or values that follow one another, each with its first line."""
    depth = first_line = number = size = 0
    in_array = False
    parts: list[str] = []
    for number, line in lines:
        start = at = 0
        while match := (_WITHIN_RECORD if depth else _BETWEEN_RECORDS).search(line, at):
            token, at = match[0], match.end()
            if not depth and token == ("]" if in_array else "["):
                in_array = not in_array
            elif token in ("{", "["):
                if not depth:
                    first_line, start, parts, size = number, match.start(), [], 0
                depth += 1
            elif not depth:
                yield number, token
            elif token in ("}", "]"):
                depth -= 1
                if not depth:
                    yield first_line, "".join([*parts, line[start:at]])
        if depth:
            parts.append(line[start:])
            if (size := size + len(parts[-1])) > LARGEST_TEXT:
                raise ConfigError(f"{name}:{first_line}: is over 512MiB; is a bracket missing?")
    if depth:
        yield first_line, "".join(parts)
        raise ConfigError(f"{name}:{first_line}: a bracket is left open, so the rest was not read")
    if in_array:
        raise ConfigError(f"{name}:{number}: the array is not closed; is the file cut short?")
