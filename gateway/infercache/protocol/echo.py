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
    for text, least in _texts_of_the_call(metadata, request):
        if _quotes(body, text, request, least):
            return True
    return False


def begun_quote(part: bytes, metadata: Metadata, request: Request) -> int:
    """Returns how many of the last bytes of a growing body may be the start of such a quote."""
    if part.endswith(b"\n"):  # as every event does, and no id holds
        return 0
    longest = 0
    texts = [text for text, _ in _texts_of_the_call(metadata, request)]
    for text in texts + request.unkeyed_texts():
        at = part.find(text[:1], max(0, len(part) - len(text) + 1)) if text else -1
        while at >= 0 and not text.startswith(part[at:]):
            at = part.find(text[:1], at + 1)
        longest = longest if at < 0 else max(longest, len(part) - at)
    return longest


def _texts_of_the_call(metadata: Metadata, request: Request) -> list[tuple[bytes, int]]:
    """Lists what a call says that is not keyed, each with the least length at which it counts."""
    found = [(request.id, _TELLING_ID_BYTES)] if request.id else []
    for name, value in metadata:
        if not is_keyed(name) and name not in _NOT_OF_THE_CALLER:
            texts = [value, *_TRACE_ID.findall(value)[:2]] if b"trace" in name else [value]
            least = _TELLING_ID_BYTES if name.endswith(b"id") else _TELLING_BYTES
            found += [(text, least) for text in texts]
    return found


def _quotes(body: bytes, text: bytes, request: Request, least: int) -> bool:
    """Whether a body holds `text` by more than chance, and not from the request's inputs."""
    if len(text) < least or text not in body or request.has_input(text):
        return False
    word = rb"(?<![0-9A-Za-z.])%b(?![0-9A-Za-z])" % re.escape(text)
    return len(text) >= _TELLING_BYTES or re.search(word, body) is not None
