"""Reads the bodies that are posted to routes.

A body's bytes make its key, so a file of one body is taken as it is, last line break included.
Only JSON in an encoding that HTTP does not allow for it is rewritten, as UTF-8.
"""

import codecs
import json
import re
from collections.abc import Iterator

from infercache.files.json_text import read_bytes

_JSON_LINES = (".jsonl", ".ndjson")
_LINES_TO_JUDGE_BY = 5
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")


def read_body(name: str) -> bytes:
    """Reads one body from a path, or from standard input for `-`. Raises ConfigError."""
    return as_one_body(name, read_bytes(name))


def as_one_body(name: str, content: bytes) -> bytes:
    """Returns the body that a whole file stands for."""
    if not _is_json(text := _in_utf8(content)):
        return content
    return text.strip(b"\r\n") if name.lower().endswith(_JSON_LINES) else text


def bodies_in(name: str, content: bytes) -> Iterator[tuple[int, bytes | None]]:
    """Yields each body in a file, with its line number.

    JSON Lines holds a body on each line, and any other file is one body. None stands for a line
    that is not JSON.
    """
    whole = as_one_body(name, content)
    lines = [line.removeprefix(codecs.BOM_UTF8) for line in _in_utf8(content).splitlines()]
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    first = (line for _, line in filled[:_LINES_TO_JUDGE_BY])
    if _is_json(whole) or not any(line[:1] in b"{[" and _is_json(line) for line in first):
        yield 1, whole
    else:
        yield from ((number, line if _is_json(line) else None) for number, line in filled)


def is_meant_as_json(name: str, content: bytes) -> bool:
    """Whether a file is named as JSON, or begins as an array of JSON bodies does."""
    is_named = name.lower().endswith((".json", *_JSON_LINES))
    return is_named or bool(_ARRAY_OF_OBJECTS.match(_in_utf8(content)))


def json_in(body: bytes) -> object:
    """Parses a body. Returns None if it is not JSON in UTF-8."""
    try:
        return json.loads(body.decode())
    except (ValueError, RecursionError):
        return None


def _in_utf8(content: bytes) -> bytes:
    """Re-encodes text as UTF-8 with no byte order mark. What is not text is left as it is."""
    try:
        return content.decode(json.detect_encoding(content)).encode()
    except UnicodeError:
        return content


def _is_json(text: bytes) -> bool:
    return json_in(text) is not None
