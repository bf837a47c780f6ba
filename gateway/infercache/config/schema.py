"""The shape of the settings, read off the model, so a new setting needs no entry anywhere else."""

from collections.abc import Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from infercache.config.settings import Settings
from infercache.files.key_path import KeyPath


def keys_at(path: KeyPath) -> list[str]:
    """Returns the keys of the section at this path, or none if there is no section there."""
    return list(_fields(_type_at(path)))


def is_list(path: KeyPath) -> bool:
    return get_origin(_type_at(path)) in (tuple, list, set, frozenset)


def is_named_map(path: KeyPath) -> bool:
    """Whether the keys here are names that the operator chooses, as under `upstreams`."""
    return get_origin(_type_at(path)) is dict


def walk(names: Iterable[str], path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yields the path of every setting and section below `path`.

    `names` stand in for the names that an operator chooses, as under `upstreams`.
    """
    names = tuple(names)
    if is_list(path):
        yield from walk(names, (*path, 0))
    # A map of plain values, such as headers, is one setting.
    for key in names if is_named_map(path) and keys_at((*path, "")) else keys_at(path):
        yield (*path, key)
        yield from walk(names, (*path, key))


def _type_at(path: KeyPath) -> Any:
    """Returns the type of the setting at this path, or None if there is no such setting."""
    kind: Any = Settings
    for part in path:
        if get_origin(kind) is dict:
            kind = get_args(kind)[1]
        elif isinstance(part, int):
            kind = next(iter(get_args(kind)), None)
        else:
            kind = _fields(kind).get(part)
        kind = _bare(kind)
    return kind


def _fields(kind: Any) -> dict[str, Any]:
    """Maps a section's keys to their types. Any other type has no keys."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return {}


def _bare(kind: Any) -> Any:
    """Strips a type of its validators and its `| None`."""
    if get_origin(kind) is Annotated:
        return _bare(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        choices = [choice for choice in get_args(kind) if choice is not NoneType]
        if len(choices) == 1:
            return _bare(choices[0])
    return kind
