"""An embeddings route: each input is a row, and only the missing ones are sent upstream."""

import base64
import json
import time
from typing import Any, Final

import numpy as np

from infercache.apis.compare_json import same_fields
from infercache.apis.http import (
    encoding_of,
    for_a_rewritten_body,
    response_of,
)
from infercache.apis.openai_api import OpenAiApi
from infercache.apis.openai_embeddings.request import (
    TEXT,
    Embeddings,
    InputBatch,
    read_embeddings,
)
from infercache.apis.openai_embeddings.response import (
    BYTES_PER_TURN,
    Row,
    cut_response,
    join_rows,
    rows_in,
    stored_rows,
)
from infercache.apis.post import Post, PostHead
from infercache.cache.api import Answers
from infercache.cache.comparison import Comparison
from infercache.cache.plan import Mode, Query
from infercache.config.reuse import Normalize
from infercache.config.routes import EMBEDDINGS
from infercache.protocol.digest import length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace
from infercache.protocol.kserve.normalize import normalized_texts
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.request import Batch, Request
from infercache.protocol.status import Metadata, Reply
from infercache.transport.http_headers import lines_of

_QUICK_TO_READ: Final = 64 << 10
_QUICK_TO_JOIN: Final = 1 << 20
_MAX_FIELDS_BYTES: Final = 4096
"""Each row repeats what the response says beside its items."""
_LONGEST_NAME: Final = 512
_WHOLE_BATCH: Final = b"\xff"
"""Begins what is keyed for several inputs at once. No input does, as each is UTF-8."""
_NOT_PASSED_ON: Final = (b"content-length", b"age")


class OpenAiEmbeddings(OpenAiApi):
    """The API of `/v1/embeddings`."""

    def __init__(self) -> None:
        super().__init__(EMBEDDINGS)

    def read(self, head: PostHead, body: bytes) -> Post | None:
        return read_embeddings(head, body)

    def is_quick_to_read(self, size: int) -> bool:
        return size <= _QUICK_TO_READ

    def key(self, space: Keyspace, headers: KeyedHeaders, request: Request) -> bytes:
        inputs = _read(request).inputs
        keyed = inputs[0] if len(inputs) == 1 else _WHOLE_BATCH + length_prefixed(*inputs)
        return _read(request).keys(space, headers, [keyed])[0]

    def rows_in(self, request: Request) -> int:
        return request.rows

    def batch(self, request: Request) -> Batch:
        return InputBatch(_read(request))

    def kind_of(self, request: Request) -> bytes:
        return self.model_behind(request).encode(errors="replace")

    def normalized(self, request: Request, how: Normalize) -> Request | None:
        read = _read(request)
        is_named = read.kind == TEXT and (not how.inputs or TEXT in how.inputs)
        texts = normalized_texts(read.inputs, how) if is_named else None
        return None if texts is None else read.with_inputs(texts)

    def describe(self, space: Keyspace, request: Request) -> list[tuple[str, str]]:
        read = _read(request)
        fields = (
            read.fields if len(read.fields) <= _LONGEST_NAME else space.brief(read.fields.encode())
        )
        inputs = f"{len(read.inputs)} of {read.kind}, {space.brief(length_prefixed(*read.inputs))}"
        return [*self.describe_head(read), ("fields", fields), ("input", inputs)]

    def is_quick_to_cut(self, reply: Reply) -> bool:
        """Allows more than other APIs do, as vectors are only copied, and never inflated."""
        return reply.http is None or len(reply.http.body) <= BYTES_PER_TURN

    def answers(self, query: Query, reply: Reply) -> Answers:
        response, weights = response_of(reply), _read(query.request).weights()
        if response.status != 200 or encoding_of(response):
            return Answers([], Reason.UNCACHEABLE)
        head = lines_of(for_a_rewritten_body(self.head_for_others(query, reply)))
        try:
            rows = cut_response(head, response.body, weights, request_id_in(query.call.metadata))
        except ValueError:
            return Answers([], Reason.UNCACHEABLE)
        beside = [value for key, value in rows[0].fields.items() if key != "usage"]
        # A list as long as the batch may say something of each input, which no row holds.
        if any(isinstance(each, list) and len(each) == len(rows) for each in beside):
            return Answers([], Reason.UNCACHEABLE)
        line = rows[0].line()
        is_simple = len(line) <= _MAX_FIELDS_BYTES and not any(
            isinstance(e, list | dict) for e in beside
        )
        if is_simple and self.is_reusable(query, response) and query.may_share(line):
            stored = stored_rows(rows)
            return Answers(stored if query.mode is Mode.ROWS else [b"".join(stored)])
        if query.batch is not None or query.mode is not Mode.ROWS:
            return Answers([], Reason.UNCACHEABLE)  # its caller gets the response as it came
        own = [h for h in response.headers if h[0].lower() not in _NOT_PASSED_ON]
        lines = lines_of(for_a_rewritten_body(own)).decode("latin-1")
        rows[0].head, rows[0].is_own = lines, True
        for row in rows[1:]:
            row.head = ""
            row.fields = {key: row.fields[key] for key in ("model", "usage") if key in row.fields}
        return Answers(stored_rows(rows), Reason.UNCACHEABLE, is_private=True)

    def reply(self, query: Query, bodies: list[bytes]) -> Outcome:
        rows = [row for body in bodies for row in rows_in(body)]
        head, pieces = join_rows(rows, request_id_in(query.call.metadata))
        size = 0
        for body in bodies:
            size += len(body)
        if size > _QUICK_TO_JOIN and query.call.streams:
            outcome = Outcome()
            outcome.pieces = pieces
        else:
            outcome = Outcome(b"".join(pieces))
        outcome.head = head
        return outcome

    def agree(self, first: bytes, second: bytes, comparison: Comparison) -> bool:
        """Compares the items and the model. Embedding servers mostly compute in FP16."""
        try:
            one = [_compared(row) for row in rows_in(first)]
            other = [_compared(row) for row in rows_in(second)]
        except ValueError:
            return False
        return same_fields(one, other, comparison, "FP16")

    def model_behind(self, request: Request) -> str:
        return f"{_read(request).head.target} {_read(request).model_field}"[:_LONGEST_NAME]

    def pack(self, request: Request) -> bytes:
        read = _read(request)
        return super().pack(read.with_inputs(read.inputs))


OPENAI_EMBEDDINGS: Final = OpenAiEmbeddings()


def request_id_in(metadata: Metadata) -> str:
    """The X-Request-Id, from which vLLM makes its reply's `id`; empty if there is none."""
    for name, value in metadata:
        if name == b"x-request-id":
            return value.decode("latin-1")
    return ""


def _compared(row: Row) -> dict[str, Any]:
    """What verification compares of a row. An input's share of `usage` depends on its batch."""
    time.sleep(0)  # a batch is compared in a thread, where compiled code would keep the GIL
    vector = json.loads(bytes(row.vector))
    if isinstance(vector, str):
        vector = np.frombuffer(base64.b64decode(vector), "<f4").tolist()
    return {"model": row.fields.get("model"), "data": row.item | {"embedding": vector}}


def _read(request: Request) -> Embeddings:
    assert isinstance(request, Embeddings)
    return request
