"""Reads a JSON file as editors and shells save it, and finds the line of any value in it."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import BinaryIO

from infercache.errors import ConfigError
from infercache.files.key_path import KeyPath, dotted

LARGEST_TEXT = 512 << 20
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\],:]|[^\s"{}\[\],:]+')
_SYNTAX_HINTS = {
    r"//|/\*|#": "remove the comment",
    r"```": "remove the Markdown fence",
    "['\u2018\u2019\u201c\u201d]": 'use straight double quotes (")',
    "[\xa0\u200b\ufeff\x00\x1a]": "remove the invisible character there",
    r",\s*[\]}]|(?<=,)\s*[\]}]": "remove the comma before the closing bracket",
    r"True|False|None": "write true, false or null",
}


class JsonText:
    """One JSON value, which starts on `first_line` of the file that `name` stands for."""

    def __init__(self, name: str, text: str, first_line: int = 1) -> None:
        self._name, self._text, self._first_line = name, text, first_line
        self.value = self._parse()

    def error(self, path: KeyPath, problem: str) -> ConfigError:
        offset = next((offset for at, offset in self._places() if at == path), 0)
        return self._error_at(offset, f"{dotted(path)}: {problem}" if path else problem)

    def _parse(self) -> object:
        repeats = False

        def as_dict(pairs: list[tuple[str, object]]) -> dict[str, object]:
            nonlocal repeats
            fields = dict(pairs)
            repeats |= len(fields) < len(pairs)
            return fields

        try:
            value = json.loads(self._text, object_pairs_hook=as_dict)
        except json.JSONDecodeError as error:
            raise self._error_at(error.pos, f"is not valid JSON; {self._hint(error)}") from None
        except (RecursionError, ValueError):
            raise self._error_at(0, "nests too deeply, or has a huge number") from None
        if repeats:
            seen: set[KeyPath] = set()
            for path, offset in self._places():
                if path in seen:
                    raise self._error_at(offset, f"{dotted(path)}: is given twice; remove one")
                seen.add(path)
        return value

    def _hint(self, error: json.JSONDecodeError) -> str:
        for pattern, hint in _SYNTAX_HINTS.items():
            if re.compile(pattern).match(self._text, error.pos):
                return hint
        if re.search(r",\s*$", self._text[: error.pos]) and self._text[error.pos :][:1] in "]}":
            return "remove the last comma, or add what should follow it"
        if error.pos >= len(self._text.rstrip()):
            return "it ends early; close its brackets"
        if error.msg == "Extra data":
            return "more follows the first value; keep one to a file"
        return f"{error.msg.removesuffix(' at').lower()} at column {error.colno}"

    def _places(self) -> Iterator[tuple[KeyPath, int]]:
        """Where each key and list item starts. The text is known to be valid."""
        path: list[str | int] = []
        previous = ""
        for match in _TOKEN.finditer(self._text):
            token = match[0]
            if token in ("}", "]"):
                path.pop()
            elif previous in ("{", "[", ","):
                last = path[-1]
                path[-1] = last + 1 if isinstance(last, int) else json.loads(token)
                yield tuple(path), match.start()
            if token in ("{", "["):
                path.append("" if token == "{" else -1)
            previous = token

    def _error_at(self, offset: int, problem: str) -> ConfigError:
        line = self._text.count("\n", 0, offset) + self._first_line
        return ConfigError(f"{self._name}:{line}: {problem}")


def shown_name(name: str) -> str:
    return "standard input" if name == "-" else name


@contextmanager
def reading(name: str) -> Iterator[None]:
    """A failure to read is a ConfigError."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot read {shown_name(name)}: {error.strerror}") from None


def opened(name: str) -> AbstractContextManager[BinaryIO]:
    """`name` is a path, or - for standard input. Raises ConfigError."""
    with reading(name):
        return nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb")


def read_json(name: str) -> JsonText:
    with opened(name) as stream, reading(name):
        content = stream.read(LARGEST_TEXT + 1)
    name = shown_name(name)
    if len(content) > LARGEST_TEXT:
        raise ConfigError(f"{name}: is over 512MiB; is it the right file?")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}:{line}: is not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise ConfigError(f"{name}: is empty")
    return JsonText(name, text.replace("\r\n", "\n").replace("\r", "\n"))
