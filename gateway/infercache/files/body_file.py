"""Reads the bodies that are posted to routes. A body's bytes are its key, so few are changed."""

import json
from collections.abc import Iterator

from infercache.files.json_text import read_bytes


def read_body(name: str) -> bytes:
    """`name` is a path, or - for standard input. Raises ConfigError."""
    return _as_sent(read_bytes(name))


def bodies_in(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Each with its line: one a line in JSON Lines, and in any other file just one."""
    sent = _as_sent(content)
    lines = [line.removeprefix(b"\xef\xbb\xbf") for line in _in_utf8(content).splitlines()]
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    is_one = len(filled) > 1 and _is_json(sent)
    if not is_one and any(line[:1] in b"{[" and _is_json(line) for _, line in filled[:5]):
        yield from filled
    else:
        yield 1, sent


def _as_sent(content: bytes) -> bytes:
    """Clients send JSON in UTF-8 with no byte order mark, however an editor saves it."""
    return text if (text := _in_utf8(content)) != content and _is_json(text) else content


def _in_utf8(content: bytes) -> bytes:
    try:
        return content.decode(json.detect_encoding(content)).encode()
    except UnicodeError:
        return content


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
