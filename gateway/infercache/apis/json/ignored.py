"""Takes a route's `ignore_fields` out of a request, so that they are not keyed."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import orjson

from infercache.apis.json.text import elements, list_of, members, object_of

_MOST_OBJECTS: Final = 8192
"""Fields are not looked for in a list that may hold more objects than this."""
_DEEPEST_LISTS: Final = 8
_KINDS: Final = {b'"': "string", b"{": "object", b"[": "list", b"t": "bool", b"f": "bool"}
BLANK: Final = (b"null", b'""')
"""Values that servers take for no value. They are keyed, and say nothing of their caller."""


class Ignored(NamedTuple):
    """One field that was taken out of a request."""

    place: str
    """Where it stood, with the index of each list on the way."""
    name: str
    text: bytes


class Paths:
    """Dotted paths, as a tree of field names. A field with no paths below it is taken whole."""

    def __init__(self, paths: Iterable[str]) -> None:
        below: dict[str, list[str]] = {}
        for path in paths:
            name, _, rest = path.partition(".")
            below.setdefault(name, []).append(rest)
        self.below = {name: Paths(rests if all(rests) else ()) for name, rests in below.items()}

    def inside(self, path: Iterable[str]) -> "Paths":
        """Returns the paths that go on from the field at `path`."""
        found = self
        for name in path:
            found = found.below.get(name) or Paths(())
        return found


def without(text: bytes, paths: Paths) -> tuple[bytes, list[Ignored]]:
    """Returns what is keyed of a compact JSON text, and the fields that were taken out of it.

    A field's value is not keyed, but that it was sent, and its type, are: a server may refuse a
    call that lacks it, or make up an id of its own for one. If the text cannot be opened safely,
    nothing is taken out.
    """
    taken: list[Ignored] = []
    if not paths.below:
        return text, taken
    try:
        rest = _take(text, paths, "", taken)
    except ValueError:
        return text, []
    if not taken:
        return text, taken
    taken.sort()
    # JSON has no raw NUL, so this cannot be read as part of another text.
    return rest + b"\0" + orjson.dumps([(each.place, _kind(each.text)) for each in taken]), taken


def _take(text: bytes, paths: Paths, place: str, taken: list[Ignored]) -> bytes:
    """Moves the fields at `paths` from a text into `taken`, and returns what is left."""
    if text.startswith(b"{"):
        fields = members(text)
        for name, below in paths.below.items():
            if name in fields and below.below:
                fields[name] = _take(fields[name], below, f"{place}.{name}", taken)
            elif name in fields:
                taken.append(Ignored(f"{place}.{name}", name, fields.pop(name)))
        return object_of(fields)
    if not (text.startswith(b"[") and b"{" in text):
        return text
    items = elements(text, _MOST_OBJECTS)
    if items is None or text.count(b"{") + text.count(b"[") > _MOST_OBJECTS * 4:
        raise ValueError("the list is too long to search")
    if place.count("[") > _DEEPEST_LISTS:
        raise ValueError("the lists are nested too deeply to search")
    return list_of([_take(each, paths, f"{place}[{at}]", taken) for at, each in enumerate(items)])


def _kind(text: bytes) -> str:
    return text.decode() if text in BLANK else _KINDS.get(text[:1], "number")
