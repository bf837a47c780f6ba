"""The gateway's settings as a JSON schema of their names and kinds, as an operator writes them.

pydantic's own schema describes the parsed values, so it would refuse `12h` and `512MiB`.
"""

from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr


def schema_of(kind) -> dict:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return schema_of(arguments[0])
    if origin in (Union, UnionType):
        choices = [schema_of(choice) for choice in arguments if choice is not NoneType]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema_of(arguments[1])}
    if origin in (tuple, list, set, frozenset):
        return {"type": "array", "items": schema_of(arguments[0])}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {name: schema_of(field.annotation) for name, field in kind.model_fields.items()}
        return {"type": "object", "additionalProperties": False, "properties": fields}
    # Helm has guessed the type by now: a bare `revision: 1.10` would reach the gateway as 1.1.
    if kind in (str, Path, SecretStr):
        return {"type": "string"}
    if kind in (int, float):
        return {"type": ["number", "string"]}
    return {"type": "boolean"} if kind is bool else {}
