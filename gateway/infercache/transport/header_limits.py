"""Keeps a header block within what its reader takes, which may otherwise drop the connection."""

import re
from itertools import chain
from typing import Final

from infercache.protocol.status import Code, Metadata, failure

LONGEST_FIELD: Final = 65536
"""libnghttp2 closes the connection for a longer name or value, whatever it advertises."""
FIELD_OVERHEAD: Final = 32
_KEPT_TEXT: Final = 4096
"""Well under the 8 KiB from which gRPC's clients start to refuse a status."""
_CUT_MARK: Final = b"... [cut short by infercache]"
_LAST_ESCAPES: Final = re.compile(rb"(%[C-F].(%[89AB].){0,3})?(%.?)?\Z", re.IGNORECASE)
METADATA_TOO_LARGE: Final = failure(Code.RESOURCE_EXHAUSTED, "the reply's metadata is too large")
_TOO_LARGE: Final[Metadata] = (
    (b"grpc-status", b"%d" % METADATA_TOO_LARGE.code),
    (b"grpc-message", METADATA_TOO_LARGE.message.encode()),
)


def size_of(headers: Metadata) -> int:
    """Returns the size of a header block, as SETTINGS_MAX_HEADER_LIST_SIZE counts it."""
    size = 0
    for name, value in headers:
        size += len(name) + len(value) + FIELD_OVERHEAD
    return size


def fits(headers: Metadata, limit: int) -> bool:
    """Whether a header block is within `limit`, with no field too long for libnghttp2."""
    size = size_of(headers)
    return size <= limit and (
        size <= LONGEST_FIELD or max(map(len, chain.from_iterable(headers))) <= LONGEST_FIELD
    )


def fitted(headers: Metadata, limit: int) -> Metadata:
    """Makes a reply's header block fit `limit`, by shortening its error text if need be.

    If that is not enough, returns a block that fails the call.
    """
    if fits(headers, limit):
        return headers
    shortened = tuple(
        (name, _cut(value, min(_KEPT_TEXT, limit // 2)) if name == b"grpc-message" else value)
        for name, value in headers
        if name != b"grpc-status-details-bin"  # it repeats the text, and must agree with it
    )
    if fits(shortened, limit):
        return shortened
    return (*[each for each in headers if each[0] in (b":status", b"content-type")], *_TOO_LARGE)


def _cut(text: bytes, length: int) -> bytes:
    """Shortens percent-encoded text between two characters, and marks the cut."""
    return text if len(text) <= length else _LAST_ESCAPES.sub(b"", text[:length]) + _CUT_MARK
