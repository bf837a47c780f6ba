"""Reads an embeddings request as a batch with a row for each input, and writes part of one."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final

import orjson

from infercache.apis.json.text import compact, elements, list_of, members, object_of
from infercache.apis.openai_api import accepting_anything
from infercache.apis.post import Post, PostHead
from infercache.files.json_keys import unique_keys
from infercache.protocol.digest import Hash, length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.request import Batch

TEXT: Final = "text"
TOKENS: Final = "tokens"
_MAX_INPUTS: Final = 2048
_MAX_BODY_BYTES: Final = 2 << 20
"""The parser holds the interpreter for as long as it runs, even in a thread."""
_LONGEST_REMEMBERED: Final = 1024
_OF_WHOLE_NUMBERS: Final = b"0123456789-,"
_DECODER: Final = json.JSONDecoder(object_pairs_hook=unique_keys)
_ENCODER: Final = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


class OtherFields:
    """A request's fields beside `input`. Clients repeat them, so they are read and hashed once."""

    def __init__(self, text: bytes) -> None:
        """Reads a JSON object. Raises ValueError if servers could read it differently."""
        fields: dict[str, Any] = _DECODER.decode(text.decode())
        self.text: str = _ENCODER.encode(dict(sorted(fields.items())))
        """The fields as JSON, with its top-level keys sorted."""
        self.model = str(fields.get("model"))
        self._joins_inputs = bool(fields.get("late_chunking"))
        self._list_lengths = [len(each) for each in fields.values() if isinstance(each, list)]
        self._last_digest = (b"", "", b"")

    def tie_together(self, count: int) -> bool:
        """Whether these fields may make an input's vector depend on the batch that it is in.

        Late chunking does, and a list as long as the batch may say something of each input.
        """
        return self._joins_inputs or (count > 1 and count in self._list_lengths)

    def digest(self, hash_bytes: Hash, head: PostHead, kind: str) -> bytes:
        """Returns the digest of all that is keyed of a request, other than its inputs."""
        last_head, last_kind, digest = self._last_digest
        if last_head != head.digest(hash_bytes) or last_kind != kind:
            keyed = [part for header in head.of_the_body for part in header]
            digest = hash_bytes(length_prefixed(kind, self.text, head.line, *keyed))
            self._last_digest = head.digest(hash_bytes), kind, digest
        return digest


class Embeddings(Post):
    """An embeddings request, split into its inputs and its other fields."""

    def __init__(
        self, head: PostHead, body: bytes, kind: str, inputs: list[bytes], others: OtherFields
    ) -> None:
        super().__init__(head, body)
        self.rows = len(inputs)
        self.kind = kind
        """TEXT, for inputs in UTF-8; or TOKENS, for lists of token ids in JSON."""
        self.inputs = inputs
        self.fields, self.model_field = others.text, others.model
        self._others = others

    def with_inputs(self, inputs: list[bytes]) -> "Embeddings":
        """Makes the request for other inputs, with the same fields."""
        written = inputs
        if self.kind == TEXT:
            written = [orjson.dumps(each.decode()) for each in inputs]
        others = self.fields.encode()[1:]
        body = b'{"input":[%b]%b%b' % (b",".join(written), b"," * (others != b"}"), others)
        request = Embeddings(self.head, body, self.kind, inputs, self._others)
        request.per_call_headers = self.per_call_headers
        return request

    def keys(self, space: Keyspace, headers: KeyedHeaders, inputs: list[bytes]) -> list[bytes]:
        """Makes the key of a request like this one for each of these inputs alone."""
        headers = accepting_anything(headers)
        shared = self._others.digest(space.hash_bytes, self.head.for_any_encoding(), self.kind)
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
        fields = members(compact(body))
        kind, inputs = _inputs_in(fields.pop("input", b""))
        text = object_of(fields)
        others = _remembered(text) if len(text) <= _LONGEST_REMEMBERED else OtherFields(text)
    except (ValueError, RecursionError):
        return None
    if not 0 < len(inputs) <= _MAX_INPUTS or others.tie_together(len(inputs)):
        return None
    return Embeddings(head, body, kind, inputs, others)


@lru_cache(maxsize=2048)
def _remembered(text: bytes) -> OtherFields:
    return OtherFields(text)


def _inputs_in(given: bytes) -> tuple[str, list[bytes]]:
    """Reads the compact JSON of `input`. Raises ValueError unless it is texts, or token ids.

    Token ids are not parsed, as their text is what is keyed and sent on.
    """
    if given.startswith(b'"'):
        return TEXT, _texts_in(list_of([given]))
    if given.startswith(b'["'):
        return TEXT, _texts_in(given)
    lists = (elements(given, _MAX_INPUTS) or []) if given.startswith(b"[[") else [given]
    for each in lists:
        if each == b"[]" or each.translate(None, _OF_WHOLE_NUMBERS) != b"[]":
            raise ValueError
    return TOKENS, lists


def _texts_in(listed: bytes) -> list[bytes]:
    """Reads a JSON list of texts, as UTF-8. Raises ValueError if one is empty, or is no text."""
    given: list[object] = orjson.loads(listed)
    texts = [each.encode() for each in given if isinstance(each, str) and each]
    if len(texts) != len(given):
        raise ValueError
    return texts
