"""The error for anything that an operator must mend before the gateway can run."""

from collections.abc import Iterable
from difflib import get_close_matches


class ConfigError(Exception):
    """Its message names the setting and the mend. The command line prints it and exits 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The mend for an unknown name: the nearest known one, or else all of them."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[nearest[0]]}?"
    return f"use one of: {', '.join(names.values())}"
