"""Chooses between the compiled modules and their Python source, once for the whole process.

The extensions are kept in `built/`, where Python would not find them by itself. They are used, all
or none, only if the source is still what they were compiled from.
"""

import json
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import find_spec, source_hash, spec_from_file_location

SWITCH = "INFERCACHE_INTERPRETED"
BUILD_CACHE = "INFERCACHE_BUILD_CACHE"
BUILT = os.path.join(os.path.dirname(__file__), "built")
MANIFEST = f"manifest{EXTENSION_SUFFIXES[0]}.json"


def digest(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return source_hash(file.read()).hex()


def switched_off() -> bool:
    return os.environ.get(SWITCH, "").lower() not in ("", "0", "false", "no", "off")


class _Finder:
    """Answers the import of a compiled module with its extension."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = frozenset(modules)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        extension = os.path.join(BUILT, *name.split(".")) + EXTENSION_SUFFIXES[0]
        return spec_from_file_location(name, extension)


def _first_change(sources: dict[str, dict[str, str]]) -> str | None:
    for package, digests in sources.items():
        spec = find_spec(package)
        if spec is None or spec.origin is None:
            return package
        folder = os.path.dirname(spec.origin)
        for path, expected in digests.items():
            try:
                if digest(os.path.join(folder, path)) == expected:
                    continue
            except OSError:
                pass
            return f"{package}/{path}"
    return None


@cache
def activate() -> str | None:
    """Makes imports use the compiled modules, or returns why not. The first call decides."""
    if switched_off():
        return f"{SWITCH} is set"
    try:
        with open(os.path.join(BUILT, MANIFEST), "rb") as file:
            manifest = json.load(file)
    except (OSError, ValueError):
        return "nothing was compiled for this Python; reinstall with a C compiler and Python.h"
    if changed := _first_change(manifest["sources"]):
        return f"{changed} has changed since the build; run `make compile`"
    sys.meta_path.insert(0, _Finder(manifest["modules"]))
    return None


def mode() -> str:
    return "interpreted" if activate() else "compiled"
