"""Cuts an embeddings response into a stored row for each input, and joins rows into a response.

A vector is never parsed: its text is cut out, stored, and put back as the server wrote it. A stored
row is one line of JSON, which `Row` describes, and then the text of its vector.
"""

import re
import time
import uuid
from typing import Any, Final

import orjson

from infercache.apis.usage_shares import shares, total
from infercache.protocol.request import MixedAnswersError

REQUEST_ID_MARK: Final = "\0"
"""Stands in a stored `id` where the first caller's X-Request-Id stood. No other text has a NUL."""
_VECTOR_START: Final = re.compile(rb'"embedding"\s*:\s*[\["]')
_QUOTE: Final = 0x22
_MAX_OUTSIDE_VECTORS: Final = 32 << 20
_ALIKE_WITHIN: Final = 32
"""Vectors whose texts differ by less than one part in this many are about as long."""
_DATA_HOLE: Final = b'"\\u0000data"'
BYTES_PER_TURN: Final = 1 << 20
"""The event loop cuts a response of up to this size, and a thread lets it run after this much."""


class Row:
    """What is stored for one input."""

    def __init__(
        self,
        head: str,
        fields: dict[str, Any],
        item: dict[str, Any],
        dimensions: int,
        vector: bytes | memoryview,
        is_own: bool = False,
    ) -> None:
        self.head = head
        """The response's header lines."""
        self.fields = fields
        """The response's fields beside `data`, with this input's share of `usage`."""
        self.item = item
        """The fields of this input's item, other than `index` and `embedding`."""
        self.dimensions = dimensions
        self.vector = vector
        self.is_own = is_own
        """Whether it is only for the caller who asked, whose reply must then have its head."""

    def line(self) -> bytes:
        """Writes all that is stored of it but its vector."""
        said = [len(self.vector), self.head, self.fields, self.item, self.dimensions, self.is_own]
        return orjson.dumps(said, option=orjson.OPT_APPEND_NEWLINE)

    def stored(self) -> bytes:
        return b"".join([self.line(), self.vector])


def stored_rows(rows: list[Row]) -> list[bytes]:
    """Writes each row as it is stored."""
    stored, unbroken = [], 0
    for row in rows:
        stored.append(row.stored())
        unbroken = _give_way(unbroken + len(row.vector))
    return stored


def rows_in(stored: bytes) -> list[Row]:
    """Reads a stored answer, which has several rows if its batch was cached whole."""
    rows, start, view = [], 0, memoryview(stored)
    while start < len(stored):
        end = stored.index(b"\n", start) + 1
        length, head, fields, item, dimensions, is_own = orjson.loads(view[start:end])
        rows.append(Row(head, fields, item, dimensions, view[end : end + length], is_own))
        start = end + length
    return rows


def cut_response(head: bytes, body: bytes, weights: list[int], request_id: str) -> list[Row]:
    """Makes a row for each input. Raises ValueError unless each has one item, of one length."""
    try:
        fields, vectors = _without_vectors(body)
        items, fields["data"] = fields["data"], None
        by_index = {item.pop("index"): item for item in items if type(item["index"]) is int}
        if len(items) != len(weights):
            raise ValueError
        if request_id and isinstance(made := fields.get("id"), str) and request_id in made:
            fields["id"] = REQUEST_ID_MARK.join(made.rsplit(request_id, 1))
        rows, lines = [], head.decode("latin-1")
        for index, usage in enumerate(shares(fields.get("usage"), weights)):
            vector, dimensions = _vector_of(by_index[index].pop("embedding"), vectors)
            rows.append(Row(lines, _with_usage(fields, usage), by_index[index], dimensions, vector))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError from error
    if vectors or len({row.dimensions for row in rows}) > 1:
        raise ValueError
    return rows


def join_rows(rows: list[Row], request_id: str) -> tuple[bytes, list[bytes | memoryview]]:
    """Makes the header lines of a response, and the pieces of its body. Raises MixedAnswersError.

    No vector is copied. What a response says once is taken from the first row, or from the
    caller's own.
    """
    own = [row for row in rows if row.is_own]
    first = own[0] if own else rows[0]
    fields = first.fields
    if len(rows) > 1:
        model = fields.get("model")
        for row in rows:
            if row.dimensions != first.dimensions or row.fields.get("model") != model:
                raise MixedAnswersError
        fields = _with_usage(fields, total([row.fields.get("usage") for row in rows]))
    if isinstance(made := fields.get("id"), str) and REQUEST_ID_MARK in made:
        fields["id"] = made.replace(REQUEST_ID_MARK, request_id or uuid.uuid4().hex)
    fields["data"] = "\0data"
    before, _, after = orjson.dumps(fields).partition(_DATA_HOLE)
    parts: list[bytes | memoryview] = [before]
    for index, row in enumerate(rows):
        others = orjson.dumps(row.item)[1:-1] + b"," if row.item else b""
        opening = b"}," if index else b"["
        parts.append(b'%b{"index":%d,%b"embedding":' % (opening, index, others))
        parts.append(row.vector)
    parts.append(b"}]" + after)
    return first.head.encode("latin-1"), parts


def _give_way(unbroken: int) -> int:
    """Lets other threads run if this many bytes make a turn. Returns the new count."""
    if unbroken < BYTES_PER_TURN:
        return unbroken
    time.sleep(0)  # compiled code never gives up the GIL unasked
    return 0


def _without_vectors(body: bytes) -> tuple[Any, dict[str, tuple[memoryview, int]]]:
    """Parses a response with a name in place of each flat vector. Returns it, and the vectors.

    Each vector is its text and its length. Counting floats is slow, so a list that is about as long
    as the one before is taken to have as many.
    """
    pieces: list[bytes] = []
    vectors: dict[str, tuple[memoryview, int]] = {}
    view, position, copied, unbroken = memoryview(body), 0, 0, 0
    length = counted_size = 0
    while found := _VECTOR_START.search(body, position):
        start = position = found.end() - 1
        is_base64 = body[start] == _QUOTE
        end = body.find(b'"' if is_base64 else b"]", start + 1) + 1
        inside = (b"\\",) if is_base64 else (b'"', b"[", b"{")
        if not end or any(body.find(each, start + 1, end) >= 0 for each in inside):
            continue  # it is not flat, and is left to the parser
        size = end - start - 2
        if is_base64 or not size:
            length, counted_size = size, 0
        elif abs(size - counted_size) * _ALIKE_WITHIN > counted_size:
            length, counted_size = body.count(b",", start, end) + 1, size
        pieces += [body[copied:start], b'"\\u0000%d"' % len(vectors)]
        vectors[f"\0{len(vectors)}"] = view[start:end], length
        position = copied = end
        unbroken = _give_way(unbroken + end - start)
    text = b"".join([*pieces, body[copied:]])
    if len(text) > _MAX_OUTSIDE_VECTORS or text.count(b"\\u0000") != len(vectors):
        raise ValueError
    return orjson.loads(text), vectors


def _vector_of(
    embedding: Any, cut_out: dict[str, tuple[memoryview, int]]
) -> tuple[bytes | memoryview, int]:
    """Takes an item's vector, and returns its text and its length.

    Where an input has a vector for each token, the length is the first's. A sparse one has none.
    """
    if isinstance(embedding, str) and embedding in cut_out:
        return cut_out.pop(embedding)
    if embedding is None:
        raise ValueError
    first = embedding[0] if isinstance(embedding, list) and embedding else embedding
    return orjson.dumps(embedding), len(first) if isinstance(first, list | str) else 0


def _with_usage(fields: dict[str, Any], usage: object) -> dict[str, Any]:
    return fields | {"usage": usage} if "usage" in fields else fields
