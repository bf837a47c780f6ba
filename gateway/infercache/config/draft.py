"""Settings as text before validation, each with the place it came from."""

import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from infercache.config import schema
from infercache.config.settings import Settings
from infercache.errors import ConfigError, suggest
from infercache.files.key_path import KeyPath, dotted

_NO_UPSTREAM = (
    "no upstream is set; give --upstream HOST:PORT, INFERCACHE_UPSTREAM, --http-upstream URL, "
    "or upstreams in the file that --config names"
)
_SECTION = "must hold keys, each written as `key: value` and indented below it"
_LIST = "must be a list; start each item with `- `, or write [a, b]"
_PROBLEMS = {
    "missing": "is required; add it",
    "too_short": "is empty; give at least one",
    "dict_type": _SECTION,
    "tuple_type": _LIST,
    "frozen_set_type": _LIST,
    "string_type": "must be one piece of text; quote it if it starts with [ or {",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number, such as 1000",
    "float_parsing": "must be a number, such as 0.25",
}


class Draft:
    """Collects each source's settings. The later wins: sections merge, the rest is replaced."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[KeyPath, str] = {}

    def put(self, path: KeyPath, value: object, origin: str) -> None:
        section: dict[Any, Any] = self.values
        for depth, key in enumerate(path[:-1], start=1):
            self.origins.setdefault(path[:depth], origin)
            section = section.setdefault(key, {})
            if not isinstance(section, dict):
                raise self._error(path[:depth], _SECTION)
        if isinstance(value, dict) and isinstance(section.get(path[-1]), dict):
            for key, item in value.items():
                self.put((*path, key), item, origin)
            return
        section[path[-1]] = value
        self.origins = {at: was for at, was in self.origins.items() if at[: len(path)] != path}
        self.origins[path] = origin

    def append(self, key: str, item: object, origin: str) -> None:
        """Adds to a top-level list."""
        if not isinstance(items := self.values.setdefault(key, []), list):
            raise self._error((key,), _LIST)
        self.origins[key, len(items)] = origin
        items.append(item)

    def validate(self) -> Settings:
        try:
            return Settings.model_validate(self.values)
        except ValidationError as invalid:
            # A misspelt key also makes the right one missing: report the cause.
            first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            raise self._explain(first) from None

    def _explain(self, error: ErrorDetails) -> ConfigError:
        path = error["loc"]
        if path == ("upstreams",) and error["type"] in ("missing", "too_short"):
            return ConfigError(_NO_UPSTREAM)
        if error["type"] == "extra_forbidden":
            return self._unknown_key(path)
        if path[-1:] == ("[key]",):
            # In `{authorization:Bearer abc}` the secret has become part of the key.
            return ConfigError(f"{self._origin(path)}{dotted(path[:-2])}: {describe(error)}")
        if error["type"] == "model_type":
            example = f"keys, such as {schema.keys_at(path)[0]},"
            return self._error(path, _SECTION.replace("keys,", example))
        return self._error(path, describe(error))

    def _unknown_key(self, path: KeyPath) -> ConfigError:
        # In `{password:abc}` the value has become part of the key, so only its start is shown.
        key, *rest = re.split(r"[:=\s]", str(path[-1]), maxsplit=1)
        siblings = schema.keys_at(path[:-1])
        homes = [dotted(at).replace("[0]", "[]") for at in schema.walk(["NAME"]) if at[-1] == key]
        if rest and key in siblings:
            hint = "follow the key with a colon and a space"
        elif homes:
            hint = f"check its indentation, as it belongs at {' or '.join(homes)}"
        else:
            hint = suggest(key, siblings)
        return ConfigError(
            f"{self._origin(path)}{dotted((*path[:-1], key))}: unknown setting; {hint}"
        )

    def _error(self, path: KeyPath, problem: str) -> ConfigError:
        return ConfigError(f"{self._origin(path)}{dotted(path)}: {problem}" if path else problem)

    def _origin(self, path: KeyPath) -> str:
        while path and path not in self.origins:
            path = path[:-1]
        return f"{self.origins[path]}: " if path else ""


def describe(error: ErrorDetails) -> str:
    """What is wrong with a value. Only our own validators quote one, as it may be a secret."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return _PROBLEMS.get(error["type"]) or error["msg"].replace("Input should", "must")
