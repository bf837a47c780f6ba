"""Reads a ModelInferRequest from protobuf JSON, the form that grpcurl takes.

Protobuf's parser skips what is not base64, and lets a field be given in both of its spellings.
Either could change the key unnoticed, so each field is checked first.
"""

import re
from typing import Any

from google.protobuf import json_format, message_factory

from infercache.errors import ConfigError, suggest
from infercache.files.json_text import parse_json, read_text, shown_name
from infercache.files.key_path import KeyPath, dotted
from infercache_protos import inference

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]*={0,2}")
_REST_FORM = (
    "belongs to the REST form, which pin, warm and explain take with --model; "
    'or write "contents": {"fp32_contents": [...]} or the like'
)


def read_request(name: str) -> inference.ModelInferRequest:
    """Reads one request from a path, or from standard input for `-`. Raises ConfigError."""
    return parse_request(shown_name(name), read_text(name))


def parse_request(name: str, text: str, line: int = 0) -> inference.ModelInferRequest:
    """Parses one request from JSON text. Raises ConfigError.

    `line` is where the text starts, in a file of many requests.
    """
    return request_from(origin_of(name, line), parse_json(name, text, line or 1))


def origin_of(name: str, line: int) -> str:
    """Names a request's place for a message, as FILE or FILE:LINE."""
    return f"{name}:{line}" if line else name


def request_from(
    origin: str, value: object, model: str = "", version: str = ""
) -> inference.ModelInferRequest:
    """Builds the request that parsed JSON stands for, sent to `model` and `version` if given.

    Raises ConfigError, which starts with `origin`.
    """
    request = inference.ModelInferRequest()
    try:
        json_format.ParseDict(_checked_message(value, request.DESCRIPTOR, ()), request)
    except json_format.ParseError as error:
        raise ConfigError(f"{origin}: {error}") from None
    for field, given in (("model_name", model), ("model_version", version)):
        if given and (written := getattr(request, field)) not in ("", given):
            raise ConfigError(f"{origin}: {field} is {written!r}, but the command names {given!r}")
    request.model_name = request.model_name or model
    request.model_version = request.model_version or version
    if not request.model_name:
        raise ConfigError(f'{origin}: names no model; add "model_name", or give --model')
    return request


def _error(path: KeyPath, problem: str) -> json_format.ParseError:
    return json_format.ParseError(f"{dotted(path)}: {problem}" if path else problem)


def _checked_message(value: object, kind: Any, path: KeyPath) -> dict[str, Any]:
    """Returns `value` if it is a valid message of the type `kind`, or raises ParseError."""
    if not isinstance(value, dict):
        raise _error(path, f"must be one {kind.name}, written as {{...}}")
    known = {name: field for field in kind.fields for name in (field.name, field.json_name)}
    given: dict[object, str] = {}
    for key, item in value.items():
        at = (*path, key)
        if (field := known.get(key)) is None:
            if key == "data" and "contents" in known:
                raise _error(at, _REST_FORM)
            raise _error(at, f"unknown field; {suggest(key, list(kind.fields_by_name))}")
        if item is None:
            continue
        if (other := given.setdefault(field.containing_oneof or field, key)) != key:
            raise _error(at, f"is also given as {other}; remove one")
        _check_field(item, field, at)
    return value


def _check_field(value: object, field: Any, path: KeyPath) -> None:
    """Raises ParseError, naming the place, unless `value` is valid for a protobuf field."""
    kind = field.message_type
    if kind and kind.GetOptions().map_entry:
        if not isinstance(value, dict):
            raise _error(path, 'must be written as {"name": {...}}')
        for key, item in value.items():
            _checked_message(item, kind.fields_by_name["value"].message_type, (*path, key))
        return
    empty = message_factory.GetMessageClass(field.containing_type)
    repeated = hasattr(getattr(empty(), field.name), "extend")
    if repeated and not isinstance(value, list):
        raise _error(path, "must be a list, written as [...]")
    items = list(enumerate(value)) if repeated and isinstance(value, list) else [(0, value)]

    def parses(candidate: object) -> bool:
        try:
            json_format.ParseDict({field.name: candidate}, empty())
        except (json_format.ParseError, OverflowError):
            return False
        return True

    all_parse = not kind and parses(value)
    for index, item in items:
        at = (*path, index) if repeated else path
        if kind:
            _checked_message(item, kind, at)
        elif not (all_parse or parses([item] if repeated else item)) or _is_misread(item, field):
            flat = "; flatten the list" if isinstance(item, list) else ""
            raise _error(at, f"must be {_expected(field)}{flat}")


def _is_misread(value: object, field: Any) -> bool:
    """Whether protobuf would accept the value but change it, as it does with bad base64."""
    if field.type == field.TYPE_BYTES:
        return not (isinstance(value, str) and _BASE64.fullmatch(re.sub("[\r\n]", "", value)))
    return isinstance(value, bool) and field.type != field.TYPE_BOOL


def _expected(field: Any) -> str:
    """Describes the values that a field takes, for an error's text."""
    return {
        field.TYPE_BYTES: "base64 text",
        field.TYPE_STRING: "text in double quotes",
        field.TYPE_BOOL: "true or false",
        field.TYPE_FLOAT: 'a 32-bit number, or "NaN" or "Infinity" in quotes',
        field.TYPE_DOUBLE: 'a number, or "NaN" or "Infinity" in quotes',
    }.get(field.type, "a whole number that fits its type")
