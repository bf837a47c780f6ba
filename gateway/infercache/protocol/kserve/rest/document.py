"""Reads a small JSON document strictly, with errors that name the field."""

import json
from collections.abc import Callable
from typing import Any, Final, TypeVar

from infercache.files.json_keys import RepeatedKeyError, unique_keys
from infercache.protocol.kserve.rest.dialect import UntranslatableError

MAX_DEPTH: Final = 64
_TOO_DEEP: Final = f"the JSON is nested more than {MAX_DEPTH} deep"
_MAX_VALUES: Final = 1 << 13
_MAX_COMMAS: Final = 1 << 17
"""Commas are counted first, or millions of values would become objects before the refusal."""
_TOO_MANY: Final = "the JSON has too many values outside the inputs' data"
_MAX_SHOWN: Final = 60
_KINDS: Final[dict[type, str]] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}

_T = TypeVar("_T")


def _refuse_constant(token: str) -> object:
    raise UntranslatableError(f"the body is not valid JSON: it has {token}")


def read_object(
    text: bytes, constant: Callable[[str], object] = _refuse_constant
) -> dict[str, Any]:
    """Parses a JSON object of bounded size and depth. Raises UntranslatableError.

    `constant` gives the value of each bare NaN or Infinity.
    """
    if text.count(b",") > _MAX_COMMAS:
        raise UntranslatableError(_TOO_MANY)
    try:
        document = json.loads(
            text.decode("utf-8-sig"), object_pairs_hook=unique_keys, parse_constant=constant
        )
    except UntranslatableError:
        raise
    except RepeatedKeyError as error:
        raise UntranslatableError(f"the key {shown(error.key)} is repeated") from None
    except RecursionError:
        raise UntranslatableError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        near = shown(error.doc[error.pos : error.pos + _MAX_SHOWN])
        raise UntranslatableError(f"the body is not valid JSON: {error.msg}: {near}") from None
    except UnicodeDecodeError:
        raise UntranslatableError("the body is not valid JSON: it is not UTF-8") from None
    except ValueError:
        raise UntranslatableError("the body has an integer of too many digits") from None
    _count_values(document, 1, _MAX_VALUES)
    return expect(document, dict, "the body")


def _count_values(value: object, depth: int, room: int) -> int:
    """Checks a value's depth, and that it holds at most `room` values. Returns the room left."""
    if not room:
        raise UntranslatableError(_TOO_MANY)
    room -= 1
    if isinstance(value, (dict, list)):
        if depth > MAX_DEPTH:
            raise UntranslatableError(_TOO_DEEP)
        for each in value.values() if isinstance(value, dict) else value:
            room = _count_values(each, depth + 1, room)
    return room


def expect(value: object, kind: type[_T], field: str) -> _T:
    """Returns `value` if its type is exactly `kind`, and otherwise raises UntranslatableError."""
    if type(value) is not kind:
        raise UntranslatableError(f"{field} must be {_KINDS[kind]}")
    return value


def text_of(value: object, field: str) -> str:
    """Returns `value` if it is a string that protobuf can carry, or raises UntranslatableError."""
    text = expect(value, str, field)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UntranslatableError(f"{field} is not valid Unicode") from None
    return text


def shown(value: object) -> str:
    """Formats a caller's value as short JSON, for an error's text."""
    text = json.dumps(value)
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."
