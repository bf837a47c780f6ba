"""Takes JSON apart and puts it together as text, so that no value is ever spelt another way.

A server may tell `1` from `1.0`, or depend on the order of keys, so nothing here parses a value.
Every function but `compact` takes text that `compact` has written. All raise ValueError for text
that they cannot give back byte for byte.
"""

from collections.abc import Sequence
from typing import Final

import msgspec

_MOST_MEMBERS: Final = 1 << 16
"""An object is not opened if it may have more, as that would hold the event loop up."""
_OBJECT: Final = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LIST: Final = msgspec.json.Decoder(list[msgspec.Raw])


def compact(body: bytes) -> bytes:
    """Removes the white space between a JSON text's tokens. Raises ValueError if it is not JSON."""
    try:
        text: bytes = msgspec.json.format(body, indent=-1)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    return text


def members(text: bytes) -> dict[str, bytes]:
    """Opens an object, and returns the text of each member's value, in order.

    It refuses an object that gives a key twice, as parsers disagree about which value counts.
    """
    # `replace` finds the colons with memchr, and so is ten times as quick as `count`.
    if len(text) > _MOST_MEMBERS and len(text) - len(text.replace(b":", b"")) > _MOST_MEMBERS:
        raise ValueError("the object has too many members")
    try:
        found = _OBJECT.decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if msgspec.json.encode(found) != text:
        raise ValueError("a key is repeated, or has a needless escape")
    return {name: bytes(value) for name, value in found.items()}


def elements(text: bytes, most: int) -> list[bytes] | None:
    """Opens a list, and returns the text of each element; None if there are more than `most`."""
    try:
        found = _LIST.decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    return None if len(found) > most else [bytes(each) for each in found]


def object_of(fields: dict[str, bytes]) -> bytes:
    """Writes what `members` has opened."""
    text: bytes = msgspec.json.encode({name: msgspec.Raw(value) for name, value in fields.items()})
    return text


def list_of(items: Sequence[bytes]) -> bytes:
    """Writes what `elements` has opened."""
    return b"[%b]" % b",".join(items)


def swap(text: bytes, path: Sequence[str], value: bytes) -> tuple[bytes, bytes]:
    """Puts `value` in place of the field at `path`. Returns the new text, and what stood there.

    An empty path is the text itself.
    """
    if not path:
        return value, text
    fields = members(text)
    if path[0] not in fields:
        raise ValueError(f"there is no field {path[0]}")
    fields[path[0]], old = swap(fields[path[0]], path[1:], value)
    return object_of(fields), old
