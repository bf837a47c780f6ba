"""Builds the settings from their three sources: flags over the environment over the file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from infercache.config import environment, yaml_text
from infercache.config.draft import Draft, describe
from infercache.config.routes import CHAT, DEFAULT_UPSTREAM, EMBEDDINGS, JSON, OPAQUE
from infercache.config.rules import rules_with
from infercache.config.settings import Settings
from infercache.errors import ConfigError

SHORTHANDS: dict[str, Callable[[str], Any]] = {
    "config": str,
    "upstream": environment.split_list,
    "http_upstream": environment.split_list,
    "route": environment.split_list,
    "embeddings_route": environment.split_list,
    "chat_route": environment.split_list,
    "json_route": environment.split_list,
    "model": environment.split_list,
    "cache_config": str.split,
    "response_cache_byte_size": str,
}
"""The flags that are not named after a top-level setting, and how each one's variable is read."""
_ROUTE_FLAGS = {
    "chat_route": CHAT,
    "embeddings_route": EMBEDDINGS,
    "json_route": JSON,
    "route": OPAQUE,
}
"""The API of each flag's routes. Narrower kinds come first, so `--route '/v1/*'` hides none."""


def config_file(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Path | None:
    """Returns the file that --config or INFERCACHE_CONFIG names, if either does."""
    name = flags.get("config")
    if name is None:
        name = environment.our_variables(environ).get(_variable("config"))
    return None if name is None else Path(name)


def load_settings(
    flags: Mapping[str, Any], environ: Mapping[str, str], content: bytes | None = None
) -> Settings:
    """Merges and validates the settings from all three sources. Raises ConfigError.

    `flags` holds text by flag name, as in `http_listen`; a repeatable flag holds a sequence.
    `content` is the configuration file, if it has been read already.
    """
    flags = {name: value for name, value in flags.items() if value not in (None, ())}
    variables = environment.our_variables(environ)
    shorthands = {_variable(name): name for name in SHORTHANDS}
    from_environment = {
        name: SHORTHANDS[name](variables[variable])
        for variable, name in shorthands.items()
        if variable in variables
    }
    given = from_environment | flags

    draft = Draft()
    if file := config_file(flags, environ):
        draft.values, draft.origins, draft.mistakes = yaml_text.read_file(file, content)
    environment.apply(draft, variables, shorthands)
    _apply_flags(draft, from_environment, _variable)
    _apply_flags(draft, flags, _flag)

    def origin(name: str) -> str:
        return _flag(name) if name in flags else _variable(name)

    for name, api in _ROUTE_FLAGS.items():
        for path in dict.fromkeys(given.get(name, ())):
            draft.append("routes", {"path": path, "api": api}, origin(name))
    settings = draft.validate()
    if "model" in given:
        return _with_models(settings, given["model"], origin("model"))
    return settings


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return environment.variable_name((name,))


def _apply_flags(draft: Draft, flags: Mapping[str, Any], origin: Callable[[str], str]) -> None:
    """Puts flags in the draft, with shorthands expanded into the settings that they stand for."""
    for name in flags.keys() - SHORTHANDS.keys():
        draft.put((name,), environment.read_value(flags[name], (name,), origin(name)), origin(name))
    if "upstream" in flags:
        addresses = list(flags["upstream"])
        draft.put(("upstreams", DEFAULT_UPSTREAM, "addresses"), addresses, origin("upstream"))
    if "http_upstream" in flags:
        urls = list(flags["http_upstream"])
        draft.put(("upstreams", DEFAULT_UPSTREAM, "urls"), urls, origin("http_upstream"))
    caches = _parse_cache_config(flags.get("cache_config", ()), origin("cache_config"))
    for kind, values in caches.items():
        draft.put(("caches", kind), values, origin("cache_config"))
    if "response_cache_byte_size" in flags:
        size_origin = origin("response_cache_byte_size")
        if caches:
            raise ConfigError(
                f"incompatible flags: {size_origin} and {origin('cache_config')}; "
                "give the size as --cache-config local,size=SIZE instead"
            )
        draft.put(("caches", "local", "size"), flags["response_cache_byte_size"], size_origin)


def _parse_cache_config(arguments: Sequence[str], origin: str) -> dict[str, dict[str, str]]:
    """Parses Triton's TYPE,KEY=VALUE[,KEY=VALUE]... into each cache's settings.

    No message quotes a value, as it may be a password.
    """
    caches: dict[str, dict[str, str]] = {}
    for argument in arguments:
        kind, *pairs = (part.strip() for part in argument.split(","))
        if not kind.isidentifier() or not pairs or not all("=" in pair[1:] for pair in pairs):
            raise ConfigError(
                f"{origin}: write TYPE,KEY=VALUE[,KEY=VALUE]..., as in local,size=256MiB; "
                "a value with a comma in it belongs in the file"
            )
        values = caches.setdefault(kind, {})
        for pair in pairs:
            key, value = (part.strip() for part in pair.split("=", maxsplit=1))
            if key in values:
                raise ConfigError(f"{origin}: caches.{kind}.{key} is given twice; remove one")
            values[key] = value
    return caches


def _with_models(settings: Settings, globs: Sequence[str], origin: str) -> Settings:
    """Adds the rules of --model. They need no new validation, as they add to no reserve."""
    try:
        rules = rules_with(settings.models, globs)
    except ValidationError as invalid:
        raise ConfigError(f"{origin}: {describe(invalid.errors()[0])}") from None
    if not all(map(settings.has_upstream_for, rules)):
        raise ConfigError(
            f"{origin}: no upstream is named {DEFAULT_UPSTREAM!r}; name one so, "
            "or write a rule with `upstream` under models"
        )
    return settings.model_copy(update={"models": rules})
