"""Which of HTTP/1.1's headers travel on through the gateway."""

import re
from typing import Final

from infercache.protocol.headers import HOP_BY_HOP

Headers = list[tuple[bytes, bytes]]
"""In the sender's order and letter case."""

BLANKS: Final = b" \t"
_TOKEN: Final = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL: Final = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_MOST_REMEMBERED: Final = 1024
_LONGEST_REMEMBERED: Final = 64
_usual_names: Final[set[bytes]] = set()
"""Names that are known to travel. Every call has much the same ones."""


def values_of(headers: Headers, wanted: bytes) -> list[bytes]:
    """Returns the items of a comma-separated header, from all of its lines, in lower case."""
    size = len(wanted)
    lines = [value for name, value in headers if len(name) == size and name.lower() == wanted]
    items = b",".join(lines).lower().split(b",") if lines else lines
    return [item.strip(BLANKS) for item in items if item.strip(BLANKS)]


def lines_of(headers: Headers) -> bytes:
    """Writes the end-to-end headers as HTTP/1.1 lines.

    Whatever an upstream put in a header, it cannot add a line or change the framing.
    """
    parts: list[bytes] = []
    for name, value in for_next_hop(headers):
        parts.append(name)
        parts.append(b": ")
        parts.append(value)
        parts.append(b"\r\n")
    return b"".join(parts)


def for_next_hop(headers: Headers) -> Headers:
    """Drops the hop-by-hop headers, and any header that could break out of its line."""
    kept = [header for header in headers if _travels(header[0])]
    # All values are searched at once, as nearly always none has a control character.
    if _CONTROL.search(b"".join([header[1] for header in kept])):
        kept = [header for header in kept if not _CONTROL.search(header[1])]
    if len(kept) < len(headers) and (named := values_of(headers, b"connection")):
        return [header for header in kept if header[0].lower() not in named]
    return kept


def _travels(name: bytes) -> bool:
    """Whether a header's name is well formed, and is not one of those for a single hop."""
    if name in _usual_names:
        return True
    if name.lower() in HOP_BY_HOP or not _TOKEN.fullmatch(name):
        return False
    if len(_usual_names) < _MOST_REMEMBERED and len(name) <= _LONGEST_REMEMBERED:
        _usual_names.add(name)
    return True
