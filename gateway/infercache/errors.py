"""The error for anything that an operator must fix before the gateway can run."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class ConfigError(Exception):
    """A mistake in the settings or in a file, with a message that names the setting and the fix.

    The command line prints the message and exits 2.
    """


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known name that `word` is most likely a misspelling of, if any is close."""
    names = {name.lower(): name for name in known}
    return next((names[name] for name in get_close_matches(word.lower(), names, n=1)), None)


def suggest(word: str, known: Collection[str]) -> str:
    """Words the hint for an unknown name: the nearest known name, or else a list of all."""
    near = nearest(word, known)
    return f"did you mean {near}?" if near else f"use one of: {', '.join(known)}"
