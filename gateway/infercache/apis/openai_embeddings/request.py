"""Reads an embeddings request as a batch with a row for each input, and writes part of one."""

import json
from collections.abc import Sequence
from typing import Any, Final

from infercache.apis.openai_api import accepting_anything
from infercache.apis.post import Post, PostHead
from infercache.files.json_keys import unique_keys
from infercache.protocol.digest import length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.request import Batch

TEXT: Final = "text"
TOKENS: Final = "tokens"
_MAX_INPUTS: Final = 2048
_MAX_BODY_BYTES: Final = 2 << 20
"""The parser holds the interpreter for as long as it runs, even in a thread."""
_DECODER: Final = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER: Final = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


class Embeddings(Post):
    """An embeddings request, split into its inputs and its other fields."""

    def __init__(
        self, head: PostHead, body: bytes, kind: str, inputs: list[bytes], fields: str, model: str
    ) -> None:
        super().__init__(head, body)
        self.rows = len(inputs)
        self.kind = kind
        """TEXT, for inputs in UTF-8; or TOKENS, for lists of token ids in JSON."""
        self.inputs = inputs
        self.fields = fields
        """The other fields, as JSON with its top-level keys sorted."""
        self.model_field = model

    def with_inputs(self, inputs: list[bytes]) -> "Embeddings":
        """Makes the request for other inputs, with the same fields."""
        written = inputs
        if self.kind == TEXT:
            written = [json.dumps(each.decode(), ensure_ascii=False).encode() for each in inputs]
        others = self.fields.encode()[1:]
        body = b'{"input":[%b]%b%b' % (b",".join(written), b"," * (others != b"}"), others)
        request = Embeddings(self.head, body, self.kind, inputs, self.fields, self.model_field)
        request.per_call_headers = self.per_call_headers
        return request

    def keys(self, space: Keyspace, headers: KeyedHeaders, inputs: list[bytes]) -> list[bytes]:
        """Makes the key of a request like this one for each of these inputs alone."""
        keyed = [part for header in self.head.for_any_encoding().of_the_body for part in header]
        headers = accepting_anything(headers)
        shared = space.hash_bytes(length_prefixed(self.kind, self.fields, self.head.line, *keyed))
        return [key_of(space, headers, shared + each) for each in inputs]

    def weights(self) -> list[int]:
        """A number for each input in proportion to its tokens, as near as can be told."""
        if self.kind == TOKENS:
            return [each.count(b",") + 1 for each in self.inputs]
        return [len(each) + 8 for each in self.inputs]  # most models add two tokens, of 4 bytes


class InputBatch(Batch):
    """An embeddings request's inputs, as rows."""

    def __init__(self, request: Embeddings) -> None:
        super().__init__(len(request.inputs))
        self._request = request

    def keys(self, space: Keyspace, headers: KeyedHeaders) -> list[bytes]:
        return self._request.keys(space, headers, self._request.inputs)

    def part(self, rows: Sequence[int]) -> Embeddings:
        return self._request.with_inputs([self._request.inputs[row] for row in rows])


def read_embeddings(head: PostHead, body: bytes) -> Embeddings | None:
    """Reads a request. None if it is not a list of inputs that every server would read alike."""
    if len(body) > _MAX_BODY_BYTES or not head.is_plain_utf8:
        return None
    try:
        fields = _DECODER.decode(body.decode())
        kind, inputs = _take_inputs(fields)
        others: str = _ENCODER.encode(dict(sorted(fields.items())))
    except (ValueError, RecursionError):
        return None
    return Embeddings(head, body, kind, inputs, others, str(fields.get("model")))


def _take_inputs(fields: object) -> tuple[str, list[bytes]]:
    """Takes the inputs out of a request's fields. Raises ValueError unless each stands alone."""
    given = fields.pop("input", None) if isinstance(fields, dict) else None
    if not (isinstance(fields, dict) and given and isinstance(given, str | list)):
        raise ValueError
    inputs: list[Any] = [given] if isinstance(given, str) or type(given[0]) is int else given
    # A list of the same length may say something of each input; late chunking joins them.
    has_twin = any(isinstance(each, list) and len(each) == len(inputs) for each in fields.values())
    if len(inputs) > _MAX_INPUTS or fields.get("late_chunking") or (has_twin and len(inputs) > 1):
        raise ValueError
    if all(each and isinstance(each, str) for each in inputs):
        return TEXT, [each.encode() for each in inputs]
    if all(isinstance(each, list) and set(map(type, each)) == {int} for each in inputs):
        return TOKENS, [_ENCODER.encode(each).encode() for each in inputs]
    raise ValueError
