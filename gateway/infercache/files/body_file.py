"""Reads the bodies that are posted to routes.

A body's bytes make its key, so they are changed only to undo what an editor adds.
"""

import codecs
import json
from collections.abc import Iterator

from infercache.files.json_text import read_bytes


def read_body(name: str) -> bytes:
    """Reads one body from a path, or from standard input for `-`. Raises ConfigError."""
    return _as_sent(read_bytes(name))


def bodies_in(content: bytes) -> Iterator[tuple[int, bytes | None]]:
    """Yields each body in a file, with its line number.

    JSON Lines holds a body on each line, and any other file is one body. None stands for a line
    that is not JSON.
    """
    sent = _as_sent(content)
    lines = [line.removeprefix(codecs.BOM_UTF8) for line in _in_utf8(content).splitlines()]
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if _is_json(sent) or not any(line[:1] in b"{[" and _is_json(line) for _, line in filled[:5]):
        yield 1, sent
    else:
        yield from ((number, line if _is_json(line) else None) for number, line in filled)


def _as_sent(content: bytes) -> bytes:
    """Strips what an editor adds to JSON: an encoding, a byte order mark, a last line break."""
    text = _in_utf8(content)
    return text.removesuffix(b"\n").removesuffix(b"\r") if _is_json(text) else content


def _in_utf8(content: bytes) -> bytes:
    """Re-encodes UTF-16 or UTF-32 text as UTF-8. Content that is not text is left as it is."""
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
