"""Cuts the `id` and the `data` arrays out of an infer request's JSON, without parsing it.

What is left is the skeleton, which callers repeat, with a hole for each part that was cut out.
Cutting validates nothing. But if the skeleton parses with a value in each hole, and each part
parses alone, then the whole body is valid and has the same meaning.
"""

import re
from typing import Final

from infercache.protocol.kserve.bulk import MAX_PARTS
from infercache.protocol.kserve.rest.dialect import UntranslatableError

DATA_HOLE: Final = b"\0"
ID_HOLE: Final = b"\1"
"""With DATA_HOLE, the bytes that mark the holes. Valid JSON never holds either byte."""
_MAX_SKELETON_BYTES: Final = 1 << 20
_MAX_QUOTES: Final = 1 << 18
_BACKSLASH: Final = 0x5C
_BRACKET: Final = 0x5B

_find_array: Final = re.compile(rb'"data"[ \t\r\n]*:[ \t\r\n]*\[').search
_find_array_or_id: Final = re.compile(
    rb'"(?:data"[ \t\r\n]*:[ \t\r\n]*\[|id"[ \t\r\n]*:[ \t\r\n]*"([ !#-\[\]-~]*)")'
).search
_is_key: Final = re.compile(rb"[ \t\r\n]{0,1024}:").match


class Array:
    """The position of one `data` array in a body."""

    def __init__(self, start: int, end: int, in_strings: int) -> None:
        self.start = start
        self.end = end
        self.in_strings = in_strings
        """How many of the array's bytes are inside strings."""


class SplitBody:
    """The JSON in `body[:end]`, split into its skeleton and its `data` arrays.

    With `with_id`, the first "id" that is plain ASCII is cut out too.
    """

    def __init__(self, body: bytes, end: int, with_id: bool) -> None:
        self.id = b""
        self.arrays: list[Array] = []
        self.quotes = 0
        pieces: list[bytes] = []
        position, room = 0, _MAX_SKELETON_BYTES
        while True:
            find = _find_array_or_id if with_id else _find_array
            found = find(body, position, min(end, position + room))
            if found is None:
                break
            start: int = found.end() - 1
            if body[start] == _BRACKET:
                array = self._array_at(body, start, end)
                hole, after = DATA_HOLE, array.end
                self.arrays.append(array)
                if len(self.arrays) > MAX_PARTS:
                    raise UntranslatableError(f"inputs has more than {MAX_PARTS} tensors")
            else:
                self.id, with_id = found.group(1), False
                hole, after = ID_HOLE, start + 1
                start -= len(self.id) + 1
            pieces.append(body[position:start])
            pieces.append(hole)
            room -= start - position
            position = after
        if end - position > room:
            raise UntranslatableError("the JSON outside the inputs' data is over 1 MiB")
        pieces.append(body[position:end])
        self.skeleton = b"".join(pieces)
        self.holes = len(pieces) // 2

    def _array_at(self, body: bytes, start: int, end: int) -> Array:
        """Finds the end of the array that begins at `start`.

        A `data` array holds no objects, so it ends before the next brace or key.
        """
        position, in_strings = start, 0
        while True:
            quote = body.find(b'"', position, end)
            limit = body.find(b"}", position, end if quote < 0 else quote)
            if limit >= 0 or quote < 0:
                break
            after = self._string_end(body, quote, end)
            if _is_key(body, after, end):
                limit = quote
                break
            position = after
            in_strings += after - quote
        last = body.rfind(b"]", position, limit) if limit >= 0 else -1
        if last < 0:
            raise UntranslatableError("an input's data is not a whole JSON array of plain values")
        return Array(start, last + 1, in_strings)

    def _string_end(self, body: bytes, quote: int, end: int) -> int:
        """Returns the position after the string that opens at `quote`."""
        while True:
            quote = body.find(b'"', quote + 1, end)
            if quote < 0:
                raise UntranslatableError("the body is not valid JSON: a string has no end")
            before = quote - 1
            while body[before] == _BACKSLASH and self.quotes <= _MAX_QUOTES:
                before -= 1
                self.quotes += 1
            self.quotes += 1
            if self.quotes > _MAX_QUOTES:
                raise UntranslatableError(
                    f"the inputs' data has over {_MAX_QUOTES} strings and escaped quotes; "
                    "send it as binary"
                )
            if (quote - before) % 2:
                return quote + 1
