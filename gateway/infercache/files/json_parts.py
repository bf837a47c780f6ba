"""Cuts valid JSON text into its parts, each of which keeps its own spelling."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_PARSER = json.JSONDecoder()
_NEXT_VALUE = re.compile(r"[^\s,:]")
_SPACE_OUTSIDE_STRINGS = re.compile(r'("(?:[^"\\]++|\\.)*+")|\s+')


class Part(NamedTuple):
    """The text of one JSON value, and the line on which it starts."""

    line: int
    text: str

    def items(self) -> Iterator["Part"]:
        """Yields an array's items; or an object's keys and values, by turns."""
        line, text = self
        counted, end = 0, len(text) - len(text.lstrip()) + 1
        while (found := _NEXT_VALUE.search(text, end)) and found[0] not in "]}":
            start = found.start()
            line, counted = line + text.count("\n", counted, start), start
            end = _PARSER.raw_decode(text, start)[1]
            yield Part(line, text[start:end])

    def member(self, key: str) -> "Part":
        """Returns the value of a key that this object has."""
        parts = self.items()
        return next(value for name, value in zip(parts, parts) if json.loads(name.text) == key)  # noqa: B905

    def as_body(self) -> bytes:
        """Returns the value as a request's body: as it is written, or compact if it spans lines.

        Lines within a larger document are indented for that document, and no client sends them so.
        """
        text = _SPACE_OUTSIDE_STRINGS.sub(r"\1", self.text) if "\n" in self.text else self.text
        return text.encode()
