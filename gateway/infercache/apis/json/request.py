"""Reads a JSON request by its route's settings: what is keyed, and the elements of its batch."""

from collections.abc import Sequence
from typing import Any, Final

import orjson

from infercache.apis.json.ignored import Ignored, Paths, without
from infercache.apis.json.text import compact, elements, list_of, swap
from infercache.apis.post import Post, PostHead
from infercache.config.routes import JSON, WHOLE_BODY, Route
from infercache.protocol.digest import Hash, length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, key_of
from infercache.protocol.outcome import Reason
from infercache.protocol.request import Batch

MOST_ELEMENTS: Final = 2048
_MOST_BYTES: Final = 8 << 20
"""A longer body is opaque, as the parser holds the interpreter for as long as it runs."""
_MOST_BYTES_BESIDE_LIST: Final = 256 << 10
_NAMES_OF_A_TEXT: Final = ("input", "inputs", "input_ids", "prompt", "tokens")
_JSON: Final = JSON.encode()


class Layout:
    """A JSON route's settings, in the form in which each call needs them."""

    def __init__(self, route: Route | None) -> None:
        batch = route.batch if route else None
        self.ignored = Paths(route.ignore_fields if route else ())
        self.has_batch = batch is not None
        self.request_list = _names(batch.request) if batch else []
        self.response_list = _names(batch.response) if batch else []
        self.ignored_in_elements = self.ignored.inside(self.request_list)
        self.row_tag = length_prefixed("row", batch.request, batch.response) if batch else b""
        """Sets the keys of this route's elements apart from those of any other layout's."""


class JsonPost(Post):
    """A request whose body is JSON."""

    def __init__(self, head: PostHead, body: bytes, text: bytes, layout: Layout) -> None:
        super().__init__(head, body)
        self.text = text
        """The body with no white space."""
        self.layout = layout
        self._keyed: tuple[bytes, list[Ignored]] | None = None
        self.envelope = b""
        """The text with an empty list in place of its batch."""
        self.elements: list[bytes] = []
        """The elements of its batch; none if it is cached whole."""
        self._rows: ElementBatch | None = None

    @property
    def keyed(self) -> bytes:
        """What the key of the whole request is made from."""
        return self._without_ignored()[0]

    @property
    def ignored(self) -> list[Ignored]:
        """The fields that are not keyed, anywhere in the request."""
        return self._without_ignored()[1]

    def hash_body(self, hash_bytes: Hash) -> bytes:
        # Tagged, so that it is not the digest of an opaque body with these very bytes.
        return _JSON + hash_bytes(self.keyed)

    def has_input(self, text: bytes) -> bool:
        return text in self.keyed

    def batch(self) -> "ElementBatch":
        if self._rows is None:
            self._rows = ElementBatch(self)
        return self._rows

    def with_elements(self, chosen: list[bytes]) -> "JsonPost":
        """Makes the request for other elements, with the same fields beside them."""
        text = swap(self.envelope, self.layout.request_list, list_of(chosen))[0]
        part = JsonPost(self.head, text, text, self.layout)
        part.envelope, part.elements, part.rows = self.envelope, chosen, len(chosen)
        part.per_call_headers = self.per_call_headers
        return part

    def _without_ignored(self) -> tuple[bytes, list[Ignored]]:
        if self._keyed is None:
            self._keyed = without(self.text, self.layout.ignored)
        return self._keyed


class ElementBatch(Batch):
    """The elements of a request's list, as rows."""

    def __init__(self, request: JsonPost) -> None:
        super().__init__(len(request.elements))
        self._request = request
        self.keyed_envelope, self.ignored_beside = without(request.envelope, request.layout.ignored)
        rows = [without(each, request.layout.ignored_in_elements) for each in request.elements]
        self._keyed_elements = [keyed for keyed, _ in rows]
        self.ignored_inside = [ignored for _, ignored in rows]
        """For each element, the fields in it that are not keyed."""
        self.has_ignored = bool(self.ignored_beside) or any(self.ignored_inside)

    def keys(self, space: Keyspace, headers: KeyedHeaders) -> list[bytes]:
        request, hash_bytes = self._request, space.hash_bytes
        head = request.head.for_any_encoding().digest(hash_bytes)
        shared = hash_bytes(length_prefixed(request.layout.row_tag, head, self.keyed_envelope))
        return [key_of(space, headers, shared + each) for each in self._keyed_elements]

    def part(self, rows: Sequence[int]) -> JsonPost:
        return self._request.with_elements([self._request.elements[row] for row in rows])


def read_json(head: PostHead, body: bytes, layout: Layout) -> JsonPost | None:
    """Reads a request. None if its body is not JSON in UTF-8, or is too long to read."""
    if len(body) > _MOST_BYTES or not head.is_plain_utf8:
        return None
    try:
        request = JsonPost(head, body, compact(body), layout)
    except ValueError:
        return None
    if layout.has_batch:
        _find_elements(request)
    return request


def has_list_of(value: Any, length: int) -> bool:
    """Whether a parsed value is, or holds in its fields, a list of this length.

    Such a list may say something of each element of a batch, which would be lost in cutting it.
    """
    if isinstance(value, dict):
        return any(has_list_of(each, length) for each in value.values())
    return isinstance(value, list) and len(value) == length


def _find_elements(request: JsonPost) -> None:
    """Finds a request's batch, or marks the request as one that is never cached."""
    try:
        envelope, listed = swap(request.text, request.layout.request_list, b"[]")
        found = elements(listed, MOST_ELEMENTS)
    except ValueError:
        found, envelope = [], b""
    if found == []:  # it may be a command, as when Ollama is told to load a model
        request.bypass = Reason.NOT_A_BATCH
    elif found and _elements_stand_alone(envelope, len(found)) and not _are_tokens(request, found):
        request.envelope, request.elements, request.rows = envelope, found, len(found)


def _are_tokens(request: JsonPost, found: list[bytes]) -> bool:
    """Whether a list may be the token ids of one input, as TEI and OpenAI's API read `[7, 8]`."""
    path = request.layout.request_list
    return bool(path) and path[-1] in _NAMES_OF_A_TEXT and all(map(bytes.isdigit, found))


def _elements_stand_alone(envelope: bytes, count: int) -> bool:
    """Whether nothing beside a request's list ties its elements together."""
    if len(envelope) > _MOST_BYTES_BESIDE_LIST:
        return False
    try:
        return count == 1 or not has_list_of(orjson.loads(envelope), count)
    except (ValueError, RecursionError):
        return False


def _names(path: str) -> list[str]:
    return [] if path == WHOLE_BODY else path.split(".")
