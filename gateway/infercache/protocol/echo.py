"""Finds a reply that quotes something of its call which the key leaves out, such as a request id.

Such a reply is right for its own caller alone, and would show that caller's id to every other.
"""

import re
from typing import Final

from infercache.protocol.headers import is_keyed
from infercache.protocol.request import Request
from infercache.protocol.status import Metadata

_TELLING_BYTES: Final = 8
"""The shortest value that counts as quoted. One like `https` would be found by chance."""
_TELLING_ID_BYTES: Final = 4
"""The shortest id that counts. Below `_TELLING_BYTES`, it must stand as a word."""
_TRACE_ID: Final = re.compile(rb"[0-9a-fA-F]{16,}")
_NOT_OF_THE_CALLER: Final = (b"cache-control", b"content-type")


def quotes_the_call(body: bytes, metadata: Metadata, request: Request) -> bool:
    """Whether a reply holds the request's `id` or a per-call header, other than from its inputs."""
    if request.id and _quotes(body, request.id, request, _TELLING_ID_BYTES):
        return True
    for name, value in metadata:
        if not is_keyed(name) and name not in _NOT_OF_THE_CALLER:
            texts = [value, *_TRACE_ID.findall(value)[:2]] if b"trace" in name else [value]
            least = _TELLING_ID_BYTES if name.endswith(b"id") else _TELLING_BYTES
            if any(_quotes(body, text, request, least) for text in texts):
                return True
    return False


def _quotes(body: bytes, text: bytes, request: Request, least: int) -> bool:
    """Whether a body holds `text` by more than chance, and not from the request's inputs."""
    if len(text) < least or text not in body or request.has_input(text):
        return False
    word = rb"(?<![0-9A-Za-z.])%b(?![0-9A-Za-z])" % re.escape(text)
    return len(text) >= _TELLING_BYTES or re.search(word, body) is not None
