"""Reads a multipart upload for its key, which covers all of it but the boundary.

Clients draw a new boundary for each call. The body is only cut at that boundary, and is not parsed:
a parser forgives and drops what a server may not, and copies every file. All the bytes between
the cuts are keyed, so two uploads share a key only if renaming the boundary turns one into the
other. An upload whose meaning might change with that name is not read, and is keyed by its bytes.
"""

import re
from itertools import pairwise
from typing import Final

from infercache.apis.post import JSON_LENGTH, Post, PostHead
from infercache.protocol.digest import Hash, length_prefixed, new_hasher

_MOST_PARTS: Final = 1024
_MOST_HEADER_BYTES: Final = 256 << 10
"""Of all the parts together."""
_WINDOW: Final = 1 << 20
"""A search keeps other threads waiting, the event loop's too, so it covers this much at a time."""
_TELLING_BYTES: Final = 8
_CRLF: Final = b"\r\n"
_PARAMETERS: Final = rb'(?:; ?[\w-]+=(?:[\w.+/-]+|"[\w.+/-]+"))*'
_CONTENT_TYPE: Final = re.compile(
    rb'multipart/[\w-]+%b; ?boundary=(?:([\w.+-]{1,70})|"([\w.+=-]{1,70})")%b'
    % (_PARAMETERS, _PARAMETERS),
    re.IGNORECASE,
)
_PART_HEADERS: Final = re.compile(rb"(?:\r\n[\w-]+:[^\r\n]*)*")
_NESTED: Final = re.compile(rb"\ncontent-type:[^\r]*multipart", re.IGNORECASE)
_LENGTH: Final = re.compile(rb"\ncontent-length:([^\r]*)", re.IGNORECASE)


class Upload(Post):
    """A multipart POST, with the places where its boundary stands."""

    def __init__(
        self, head: PostHead, body: bytes, boundary: bytes, places: list[int], kind: bytes
    ) -> None:
        """`kind` is its Content-Type as that is keyed."""
        super().__init__(head, body)
        self.keyed_head = head.with_header(b"content-type", kind)
        self.boundary = boundary
        self._places = places
        # Letters and digits come through any escaping unchanged.
        word = max(re.split(rb"[\W_]", boundary), key=len)
        self._telltale = word if len(word) >= _TELLING_BYTES else boundary

    def is_quoted_in(self, text: bytes) -> bool:
        """Whether part of a response shows the boundary, and so suits no other call."""
        return self._telltale in text

    def hash_body(self, hash_bytes: Hash) -> bytes:
        """Hashes the pieces between the boundaries, with their lengths, and copies none of them."""
        hasher, body, start = new_hasher(hash_bytes), memoryview(self.body), 0
        for end in (*self._places, len(body)):
            hasher.update(length_prefixed(str(end - start)))
            hasher.update(body[start:end])
            start = end + len(self.boundary)
        digest: bytes = hasher.digest()
        return digest + b"parts"  # longer than the digest of any body's bytes, so never the same


def read_upload(head: PostHead, body: bytes) -> Upload | None:
    """Reads a multipart POST. None if it is not one, or if servers could cut it differently."""
    kind = head.header(b"content-type")
    if kind.lower().count(b"boundary=") != 1 or not (found := _CONTENT_TYPE.fullmatch(kind)):
        return None
    if head.header(b"content-encoding") or head.header(JSON_LENGTH):
        return None
    group = 1 if found[1] else 2
    boundary, (start, end) = found[group], found.span(group)
    places = _places_of(boundary, body)
    if not (2 <= len(places) <= _MOST_PARTS + 1 and _is_plain(body, places, len(boundary))):
        return None
    unnamed = kind[:start] + b"*" + kind[end:]
    return Upload(head, body, boundary, places, unnamed)


def _places_of(boundary: bytes, body: bytes) -> list[int]:
    """Finds the boundary wherever it stands, even with no dashes before it. Stops at too many."""
    places: list[int] = []
    start = 0
    while start < len(body) and len(places) <= _MOST_PARTS + 1:
        place = body.find(boundary, start, start + _WINDOW + len(boundary))
        if place < 0:
            start += _WINDOW
        else:
            places.append(place)
            start = place + len(boundary)
    return places


def _is_plain(body: bytes, places: list[int], length: int) -> bool:
    """Whether the boundary stands only in delimiters, around parts that every server cuts alike."""
    after_the_last = places[-1] + length
    if places[0] > len(b"\r\n--") or body[: places[0]] not in (b"--", b"\r\n--"):
        return False
    if body[after_the_last : after_the_last + len(b"--\r\n") + 1] not in (b"--", b"--\r\n"):
        return False
    room = _MOST_HEADER_BYTES
    for place, following in pairwise(places):
        start, end = place + length, following - len(b"\r\n--")
        blank_line = body.find(_CRLF * 2, start, min(end, start + room))
        if blank_line < 0 or body[end:following] != b"\r\n--":
            return False
        if not _are_plain_headers(body[start:blank_line], end - blank_line - len(_CRLF * 2)):
            return False
        room -= blank_line - start
    return True


def _are_plain_headers(lines: bytes, size: int) -> bool:
    """Whether a part's headers are well formed, and give a server no other way to find its end."""
    if not _PART_HEADERS.fullmatch(lines) or _NESTED.search(lines):
        return False
    return all(each.strip() == b"%d" % size for each in _LENGTH.findall(lines))
