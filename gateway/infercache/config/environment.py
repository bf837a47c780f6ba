"""The INFERCACHE_* variables: one for each setting, named after its path."""

import re
from collections.abc import Collection, Iterable, Mapping

from infercache.config import schema, yaml_text
from infercache.config.draft import Draft
from infercache.config.routes import DEFAULT_UPSTREAM
from infercache.errors import ConfigError, nearest
from infercache.files.key_path import KeyPath
from infercache_compiled import BUILD_CACHE, SWITCH

PREFIX = "INFERCACHE_"

# What Kubernetes and Docker inject for a Service whose name starts with "infercache".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_\d+_(TCP|UDP|SCTP)(_.+)?)")
_SERVICE_URL = re.compile(r"(tcp|udp|sctp)://")
_YAML_SIGN = re.compile(r"[\[{]|:\s")


def variable_name(path: KeyPath) -> str:
    return PREFIX + re.sub(r"[^A-Z0-9]+", "_", "_".join(map(str, path)).upper())


def variables(upstream_names: Iterable[str]) -> dict[str, KeyPath]:
    """Maps each variable's name to its setting, sections before their keys.

    A list is set as a whole, so its items have no variables.
    """
    paths = schema.walk(dict.fromkeys([DEFAULT_UPSTREAM, *upstream_names]))
    return {variable_name(path): path for path in paths if 0 not in path}


def our_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the INFERCACHE_* variables that are settings. An empty variable counts as unset."""
    return {
        name.replace("__", "_"): value.strip()
        for name, value in environ.items()
        if name.startswith(PREFIX)
        and name not in (SWITCH, BUILD_CACHE)
        and value.strip()
        and not _SERVICE_LINK.fullmatch(name)
        and not (name.endswith("_PORT") and _SERVICE_URL.match(value))
    }


def split_list(text: str) -> list[str]:
    return [item for item in re.split(r"[,\s]+", text) if item]


def apply(draft: Draft, given: Mapping[str, str], shorthands: Collection[str]) -> None:
    """Puts the variables in the draft. `shorthands` are known names that the caller reads."""
    for name, value in given.items():
        if name.endswith("S") and name[:-1] in shorthands and not _YAML_SIGN.search(value):
            raise ConfigError(f"{name}: takes YAML, as in the file; did you mean {name[:-1]}?")
    if text := given.get(name := variable_name(("upstreams",))):
        draft.put(("upstreams",), read_value(text, ("upstreams",), name), name)
    upstreams = draft.values.get("upstreams")
    known = variables(upstreams if isinstance(upstreams, dict) else ())
    names = [*shorthands, *known]
    for name in sorted(given.keys() - set(names)):
        # The prefix is left out, or every name would look close.
        near = nearest(name.removeprefix(PREFIX), (other.removeprefix(PREFIX) for other in names))
        hint = f"did you mean {PREFIX}{near}?" if near else "unset it"
        raise ConfigError(f"{name}: unknown variable; {hint}")
    for name, path in known.items():
        if name in given:
            draft.put(path, read_value(given[name], path, name), name)


def read_value(text: str, path: KeyPath, name: str) -> object:
    """Reads a setting that is given as one string: a list has commas, and a section is YAML."""
    if schema.is_list(path):
        # An IPv6 address also opens with a bracket, but ends with its port.
        as_yaml = schema.keys_at((*path, 0)) or (text.startswith("[") and text.endswith("]"))
        return yaml_text.read_value(text, path, name) if as_yaml else split_list(text)
    if schema.keys_at(path) or schema.is_named_map(path):
        return yaml_text.read_value(text, path, name)
    return text
