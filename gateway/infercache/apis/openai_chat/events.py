"""Reads server-sent events, as the HTML standard defines them."""

from typing import Final, NamedTuple

_KNOWN_FIELDS: Final = (b"", b"id", b"retry")
"""A line with no name is a comment, which engines send to keep a connection open."""


class Event(NamedTuple):
    """One event. `name` is empty unless the server gave one."""

    name: bytes
    data: bytes


def events_in(stream: bytes) -> list[Event]:
    """Reads a whole stream. Raises ValueError if it ends inside an event.

    A field that the standard does not know is an event of that name, as llama.cpp's `error:` is.
    """
    events: list[Event] = []
    data: list[bytes] = []
    name = b""
    for line in stream.removeprefix(b"\xef\xbb\xbf").splitlines():
        if not line:
            if data:
                events.append(Event(name, b"\n".join(data)))
            name, data = b"", []
            continue
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
        elif field not in _KNOWN_FIELDS:
            events.append(Event(field, value))
    if data:
        raise ValueError("the stream ends inside an event")
    return events
