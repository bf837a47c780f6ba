"""Reads a ModelInferRequest from protobuf JSON, the form that grpcurl takes.

Protobuf's parser names no line, skips what is not base64, and lets a field be given in both of its
spellings. Any of these could change the key unnoticed, so each field is checked first.
"""

import re
from typing import Any

from google.protobuf import json_format, message_factory

from infercache.errors import suggest
from infercache.files.json_text import JsonText, read_json
from infercache.files.key_path import KeyPath
from infercache_protos import inference

_BASE64 = re.compile(r"[A-Za-z0-9+/_-]*={0,2}")
_REST_FORM = 'belongs to the REST form; write "contents": {"fp32_contents": [...]} or the like'


def read_request(name: str) -> inference.ModelInferRequest:
    """`name` is a path, or - for standard input. Raises ConfigError."""
    return request_from(read_json(name))


def request_from(file: JsonText) -> inference.ModelInferRequest:
    """Raises ConfigError."""
    request = inference.ModelInferRequest()
    fields = _checked_message(file, file.value, request.DESCRIPTOR, ())
    try:
        json_format.ParseDict(fields, request)
    except json_format.ParseError as error:
        raise file.error((), str(error)) from None
    if not request.model_name:
        raise file.error((), 'names no model; add "model_name"')
    return request


def _checked_message(file: JsonText, value: object, kind: Any, path: KeyPath) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise file.error(path, f"must be one {kind.name}, written as {{...}}")
    known = {name: field for field in kind.fields for name in (field.name, field.json_name)}
    given: dict[object, str] = {}
    for key, item in value.items():
        at = (*path, key)
        if (field := known.get(key)) is None:
            if key == "data" and "contents" in known:
                raise file.error(at, _REST_FORM)
            raise file.error(at, f"unknown field; {suggest(key, list(kind.fields_by_name))}")
        if item is None:
            continue
        if (other := given.setdefault(field.containing_oneof or field, key)) != key:
            raise file.error(at, f"is also given as {other}; remove one")
        _check_field(file, item, field, at)
    return value


def _check_field(file: JsonText, value: object, field: Any, path: KeyPath) -> None:
    kind = field.message_type
    if kind and kind.GetOptions().map_entry:
        if not isinstance(value, dict):
            raise file.error(path, 'must be written as {"name": {...}}')
        for key, item in value.items():
            _checked_message(file, item, kind.fields_by_name["value"].message_type, (*path, key))
        return
    empty = message_factory.GetMessageClass(field.containing_type)
    repeated = hasattr(getattr(empty(), field.name), "extend")
    if repeated and not isinstance(value, list):
        raise file.error(path, "must be a list, written as [...]")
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
            _checked_message(file, item, kind, at)
        elif not (all_parse or parses([item] if repeated else item)) or _is_misread(item, field):
            flat = "; flatten the list" if isinstance(item, list) else ""
            raise file.error(at, f"must be {_expected(field)}{flat}")


def _is_misread(value: object, field: Any) -> bool:
    if field.type == field.TYPE_BYTES:
        return not (isinstance(value, str) and _BASE64.fullmatch(re.sub("[\r\n]", "", value)))
    return isinstance(value, bool) and field.type != field.TYPE_BOOL


def _expected(field: Any) -> str:
    return {
        field.TYPE_BYTES: "base64 text",
        field.TYPE_STRING: "text in double quotes",
        field.TYPE_BOOL: "true or false",
        field.TYPE_FLOAT: 'a 32-bit number, or "NaN" or "Infinity" in quotes',
        field.TYPE_DOUBLE: 'a number, or "NaN" or "Infinity" in quotes',
    }.get(field.type, "a whole number that fits its type")
