"""The ways in which real clients write the request that an operator has in a file.

Clients add headers of their own, and write JSON with other white space. A server could answer each
of those differently, so they have different keys. The commands therefore try several spellings,
each as a request in its own right, and no answer is ever stored under another spelling's key.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from infercache.apis.http import HttpApi
from infercache.apis.json.api import JsonApi
from infercache.apis.openai_api import OpenAiApi
from infercache.apis.post import Post
from infercache.config.routes import EMBEDDINGS
from infercache.protocol.status import Metadata

_MOST_RESPELT = 1 << 20
_JSON, _FORM, _ANYTHING = b"application/json", b"application/x-www-form-urlencoded", b"*/*"
_OPENAI_PATHS = ("/completions", "/embeddings")
_OPENAI_WRITES_FIRST = ("model", "messages", "prompt", "input")
_PYTHON_ENCODINGS = tuple(
    b"gzip, deflate" + more for more in (b"", b", br", b", zstd", b", br, zstd")
)
"""What requests, httpx and aiohttp accept, which depends on the packages installed beside them."""


class Client(NamedTuple):
    """The keyed headers that a client adds by itself. An empty one is not sent."""

    content_type: bytes
    accept: bytes
    accept_encoding: bytes

    def headers(self) -> Metadata:
        return tuple(zip((b"content-type", b"accept", b"accept-encoding"), self, strict=True))


CURL = Client(_JSON, _ANYTHING, b"")
_OPENAI = [Client(_JSON, _JSON, encoding) for encoding in _PYTHON_ENCODINGS]
_CLIENTS = [
    CURL,
    Client(_FORM, _ANYTHING, b""),  # curl with no -H
    Client(b"", _ANYTHING, b""),  # curl -T
    *[Client(kind, _ANYTHING, each) for kind in (_JSON, b"") for each in _PYTHON_ENCODINGS],
    *_OPENAI,
    Client(_JSON, b"", b"identity"),  # urllib and urllib3
    Client(_JSON, b"", b"gzip"),  # Go
]


class Spelling(NamedTuple):
    """One way to send a request."""

    client: Client
    body: bytes
    how: str = ""
    """How its body differs from the file's."""
    method: str = "POST"

    def headers(self, given: Metadata) -> Metadata:
        """Returns the given headers, and the client's others. An empty value takes one out."""
        names = dict(given)
        added = [header for header in self.client.headers() if header[0] not in names]
        return tuple(header for header in (*given, *added) if header[1])

    def difference(self, given: Metadata) -> str:
        """Says how it differs from the file as curl sends it."""
        usual, own = dict(Spelling(CURL, b"").headers(given)), dict(self.headers(given))
        headers = [
            f"`{name.decode()}: {own[name].decode()}`" if name in own else f"no `{name.decode()}`"
            for name, _ in CURL.headers()
            if usual.get(name) != own.get(name)
        ]
        method = "" if self.method == "POST" else f"the method {self.method}"
        return ", ".join(filter(None, [method, *headers, self.how]))


def likely_spellings(api: HttpApi, post: Post, given: Metadata) -> list[Spelling]:
    """Lists the other spellings that are worth an inference each, to `warm` or `pin` a request."""
    found = []
    is_keyed_by_its_bytes = not isinstance(api, OpenAiApi | JsonApi)
    if is_keyed_by_its_bytes and b"\n" not in (line := post.body.rstrip(b"\r\n")):
        found += [each for each in _respelt(post) if each.body == line][:1]
    is_of_openai = isinstance(api, OpenAiApi) or _path_of(post).endswith(_OPENAI_PATHS)
    if is_of_openai and (for_openai := _as_openai_writes(api, post)) is not None:
        found += [for_openai._replace(client=each) for each in _OPENAI[:2]]
    return _distinct(api, post, given, found)


def possible_spellings(
    api: HttpApi, post: Post, given: Metadata, takes_puts: bool
) -> list[Spelling]:
    """Lists the other spellings under which `explain` and `purge` look for a request's answer."""
    bodies = [Spelling(CURL, post.body), *([] if isinstance(api, OpenAiApi) else _respelt(post))]
    if (for_openai := _as_openai_writes(api, post)) is not None:
        bodies.append(for_openai)
    methods = ("POST", "PUT") if takes_puts else ("POST",)
    found = [
        body._replace(client=client, method=method)
        for method in methods
        for body in bodies
        for client in _CLIENTS
    ]
    return _distinct(api, post, given, found)


def _distinct(api: HttpApi, post: Post, given: Metadata, found: list[Spelling]) -> list[Spelling]:
    """Leaves out the spellings whose key is that of the request, or of an earlier spelling."""
    distinct: dict[object, Spelling] = {}
    for each in (Spelling(CURL, post.body), *found):
        client = each.client._replace(accept_encoding=b"") if api.reads_responses else each.client
        client = client._replace(accept=_ANYTHING) if isinstance(api, OpenAiApi) else client
        keyed = each._replace(client=client)
        distinct.setdefault((keyed.method, keyed.headers(given), keyed.body), keyed)
    return list(distinct.values())[1:]


def _respelt(post: Post) -> Iterator[Spelling]:
    """Yields a JSON body as clients write it."""
    if (value := _value_of(post)) is None:
        return
    yield Spelling(CURL, post.body.rstrip(b"\r\n"), "no last line break")
    yield Spelling(CURL, post.body.translate(None, b"\r\n"), "no line breaks, as by `curl -d`")
    yield Spelling(CURL, _compact(value), "JSON with no white space")
    yield Spelling(CURL, json.dumps(value).encode(), "JSON as Python's `json.dumps` writes it")


def _as_openai_writes(api: HttpApi, post: Post) -> Spelling | None:
    """Writes a body as the `openai` client does. None if that cannot change its key."""
    if not isinstance(fields := _value_of(post), dict):
        return None
    is_embeddings = api.name == EMBEDDINGS or _path_of(post).endswith("/embeddings")
    is_exact = isinstance(api, OpenAiApi) or _compact(fields) == post.body.strip()
    how = "JSON as the `openai` client writes it"
    if is_embeddings and "encoding_format" not in fields:
        fields["encoding_format"], how = "base64", "the `openai` client's `encoding_format`, base64"
    elif isinstance(api, OpenAiApi):
        return None
    if not is_exact:
        names = [name for name in _OPENAI_WRITES_FIRST if name in fields] + sorted(fields)
        fields = {name: fields[name] for name in names}
    return Spelling(CURL, _compact(fields), how)


def _value_of(post: Post) -> Any:
    """Parses a body. None if it is not JSON, or is too large to parse in the event loop."""
    try:
        return json.loads(post.body.decode()) if len(post.body) <= _MOST_RESPELT else None
    except (ValueError, RecursionError):
        return None


def _compact(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # which writes a lone surrogate as JSON does


def _path_of(post: Post) -> str:
    return post.head.target.partition("?")[0]
