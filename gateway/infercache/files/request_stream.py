"""Reads many requests from one file, a record at a time: JSON Lines, an array, or bare objects."""

import io
import json
import re
from collections.abc import Iterator
from itertools import islice, tee
from typing import BinaryIO, NamedTuple

from infercache.errors import ConfigError
from infercache.files.json_parts import Part
from infercache.files.json_text import LARGEST_TEXT, reading
from infercache.files.request_file import parse_request
from infercache_protos import inference

_PARSER = json.JSONDecoder()
_RECORD_START = re.compile(r'[{"]|(?P<stray>[^\s,\[\]][^{\]\n]*)')
_WHOLE_REQUEST = re.compile(r'\{.*"(model_?[nN]ame|inputs|custom_id)".*\}\s*')
_UNDECODED = re.compile("[\udc80-\udcff]")
_LINES_TO_JUDGE_BY = 5


class Record(NamedTuple):
    """One request of a file, and the line on which it starts."""

    line: int
    request: inference.ModelInferRequest | None
    problem: str = ""
    """Why there is no request. It starts with FILE:LINE."""


def read_requests(name: str, stream: BinaryIO) -> Iterator[Record]:
    """Yields a record for each request in grpcurl's form. A bad one's record holds its problem.

    Raises ConfigError if the rest of the file cannot be read.
    """
    for part in split_records(name, stream):
        try:
            yield Record(part.line, parse_request(name, text_of(name, part), part.line))
        except ConfigError as error:
            yield Record(part.line, None, str(error))


def split_records(name: str, stream: BinaryIO) -> Iterator[Part]:
    """Yields each record of a file, unparsed. Raises ConfigError if the rest cannot be read."""
    lines, ahead = tee(_lines(name, stream))
    head = list(islice(filter(str.strip, ahead), _LINES_TO_JUDGE_BY))
    del ahead  # or it would keep every line
    if not head:
        raise ConfigError(f"{name}: is empty")
    in_array = head[0].lstrip().startswith("[")
    is_json_lines = not in_array and any(map(_WHOLE_REQUEST.fullmatch, head))
    # Taken a line at a time, a record with a bracket missing cannot swallow those after it.
    for line, text in enumerate(lines, start=1) if is_json_lines else _values(name, lines):
        if text.strip():
            yield Part(line, text.rstrip())


def text_of(name: str, record: Part) -> str:
    """Returns a record's text. Raises ConfigError if its bytes were not valid in their encoding."""
    if _UNDECODED.search(record.text):
        raise ConfigError(f"{name}:{record.line}: is not UTF-8 text; save it as UTF-8")
    return record.text


def _lines(name: str, stream: BinaryIO) -> Iterator[str]:
    """Yields a stream's lines as text, in whichever Unicode encoding it starts with."""
    with reading(name):
        buffered = io.BufferedReader(stream)  # type: ignore[type-var]
        encoding = json.detect_encoding(buffered.peek(4)[:4])
        text = io.TextIOWrapper(buffered, encoding, errors="surrogateescape")
        try:
            while line := text.readline(LARGEST_TEXT):
                if len(line) == LARGEST_TEXT:
                    raise ConfigError(f"{name}: a line is over 512MiB; write one request a line")
                # Files that were joined with `cat` each bring their byte order mark.
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise ConfigError(f"{name}: is not {encoding} throughout; save it as UTF-8") from None


def _values(name: str, lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Yields the text of each array item or consecutive JSON value, with its first line."""
    line, open_arrays = 1, 0
    for text in lines:
        end = 0
        while True:
            start = match.start() if (match := _RECORD_START.search(text, end)) else len(text)
            open_arrays += text.count("[", end, start) - text.count("]", end, start)
            line += text.count("\n", end, start)
            if not match:
                break
            try:
                end = match.end() if match["stray"] else _PARSER.raw_decode(text, start)[1]
            except (ValueError, RecursionError) as error:
                text, end = text[start:], 0
                cut_short = isinstance(error, json.JSONDecodeError) and error.pos == len(error.doc)
                # As many lines again, so that a long record is parsed only a few times.
                more = "".join(islice(lines, text.count("\n"))) if cut_short else ""
                if not more or len(text) > LARGEST_TEXT:
                    yield line, text
                    raise ConfigError(f"{name}:{line}: the rest was not read") from None
                text += more
            else:
                yield line, text[start:end]
                line += text.count("\n", start, end)
    if open_arrays > 0:
        raise ConfigError(f"{name}: the array is not closed; is the file cut short?")
