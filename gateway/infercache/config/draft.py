"""Settings as text before validation, each with the place it came from."""

import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from infercache.config import schema
from infercache.config.settings import Settings, recorded_upstreams
from infercache.errors import ConfigError, nearest, suggest
from infercache.files.key_path import KeyPath, dotted

_NO_UPSTREAM = (
    "no upstream is set; give --upstream HOST:PORT, INFERCACHE_UPSTREAM, --http-upstream URL, "
    "or upstreams in the file that --config names"
)
_UPSTREAM_HINT = "did you mean upstreams? Write `upstreams: {default: {addresses: [HOST:PORT]}}`"
_MOST_SHOWN = 30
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
    """Collects the settings from each source in turn.

    A later source wins: sections are merged, and any other value is replaced.
    """

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[KeyPath, str] = {}
        self.mistakes: dict[KeyPath, str] = {}
        """The mistakes found in reading, to be reported with the rest."""

    def put(self, path: KeyPath, value: object, origin: str) -> None:
        """Sets the value at `path`, and records the `origin` that errors will name."""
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
        """Adds an item to a top-level list."""
        if not isinstance(items := self.values.setdefault(key, []), list):
            raise self._error((key,), _LIST)
        self.origins[key, len(items)] = origin
        items.append(item)

    def validate(self) -> Settings:
        """Returns the settings, or raises one ConfigError with a line for each mistake."""
        errors: list[ErrorDetails] = []
        try:
            settings = Settings.model_validate(self.values)
            if not self.mistakes:
                return settings
        except ValidationError as invalid:
            errors = invalid.errors()
        unknown = [each["loc"] for each in errors if each["type"] == "extra_forbidden"]
        # An unknown key comes first, as it may well be the cause of the others.
        errors.sort(key=lambda error: error["type"] != "extra_forbidden")
        places = {each["loc"] for each in errors}
        causes = [each for each in errors if not self._is_an_effect(each, places, unknown)]
        if places and () not in places:
            causes += self._conflicts_beside({*places, *map(_meant_by, unknown)})
        text = "\n".join([*self.mistakes.values(), *(str(self._explain(each)) for each in causes)])
        lines = list(dict.fromkeys(text.split("\n")))
        if len(lines) > _MOST_SHOWN:
            lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more"]
        raise ConfigError("\n".join(lines))

    def _is_an_effect(
        self, error: ErrorDetails, places: set[KeyPath], unknown: list[KeyPath]
    ) -> bool:
        """Whether an error only follows from another mistake, and so need not be shown."""
        path = error["loc"]
        if (*path, "[key]") in places:  # and to name its place could show a secret
            return True
        if error["type"] == "missing":
            return any(path[-1] == at[-1] or path == _meant_by(at) for at in unknown)
        if path[:1] == ("routes",) and path[2:] == ("name",):  # by default, its path
            is_given = "name" in self.values["routes"][path[1]]
            if not is_given and (*path[:2], "path") in places:
                return True
        if error["type"] == "too_short":  # pydantic counts only the valid items
            return any(at != path and at[: len(path)] == path for at in places)
        return path in self.mistakes and error["input"] is None

    def _conflicts_beside(self, places: set[KeyPath]) -> list[ErrorDetails]:
        """Finds the conflicts between valid settings, when the settings at `places` are invalid.

        Pydantic compares no settings once any is invalid, so the rest are validated again alone.
        """
        invalid_paths = {at[:2] if at[0] == "models" else at[:1] for at in places}
        values = {key: value for key, value in self.values.items() if (key,) not in invalid_paths}
        values.setdefault("upstreams", recorded_upstreams({}))
        values["models"] = [
            {"match": "*"} if ("models", at) in invalid_paths else rule
            for at, rule in enumerate(values.get("models", ()))
        ]
        try:
            Settings.model_validate(values, context=invalid_paths)
        except ValidationError as invalid:
            return [error for error in invalid.errors() if not error["loc"]]
        return []

    def _explain(self, error: ErrorDetails) -> ConfigError:
        """Rewords one of pydantic's errors, with the setting's place and origin."""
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
        """Words the error for an unknown key, with a guess at what was meant."""
        key = _start_of(path[-1])
        siblings = schema.keys_at(path[:-1])
        homes = [dotted(at).replace("[0]", "[]") for at in schema.walk(["NAME"]) if at[-1] == key]
        if path == ("upstream",):
            hint = _UPSTREAM_HINT
        elif key != str(path[-1]) and key in siblings:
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
        """Returns a message's prefix that says where a setting, or its section, came from."""
        while path and path not in self.origins:
            path = path[:-1]
        return f"{self.origins[path]}: " if path else ""


def _start_of(key: str | int) -> str:
    """Returns a key up to its first separator.

    In `{password:abc}` the value has become part of the key, and must not be shown.
    """
    return re.split(r"[:=\s]", str(key), maxsplit=1)[0]


def _meant_by(unknown: KeyPath) -> KeyPath:
    """Returns the setting that an unknown key most likely misspells, or else that key."""
    near = nearest(_start_of(unknown[-1]), schema.keys_at(unknown[:-1]))
    return (*unknown[:-1], near or unknown[-1])


def describe(error: ErrorDetails) -> str:
    """Says what is wrong with a value.

    Only the gateway's own validators may quote the value, as it may be a secret.
    """
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return _PROBLEMS.get(error["type"]) or error["msg"].replace("Input should", "must")
