"""The error for anything that an operator must fix before the gateway can run."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class ConfigError(Exception):
    """Its message names the setting and the fix. The command line prints it and exits 2."""


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` is most likely a slip for, if any is close."""
    names = {name.lower(): name for name in known}
    return next((names[name] for name in get_close_matches(word.lower(), names, n=1)), None)


def suggest(word: str, known: Collection[str]) -> str:
    """The hint for an unknown name: the nearest known one, or else all of them."""
    near = nearest(word, known)
    return f"did you mean {near}?" if near else f"use one of: {', '.join(known)}"
