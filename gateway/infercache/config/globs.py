"""The globs by which rules match models, and routes match paths."""

import re
from fnmatch import fnmatchcase

_CHARACTER_SET = re.compile(r"\[!?\]?[^\]]*\]")


def is_glob(text: str) -> bool:
    return any(wildcard in text for wildcard in "*?[")


def covers(wide: str, narrow: str) -> bool:
    """Whether the glob `wide` surely matches all that the glob `narrow` does."""
    if not is_glob(wide):
        return wide == narrow  # `fnmatch` would compile a pattern for each of thousands of routes
    if not is_glob(narrow):
        return fnmatchcase(narrow, wide)
    # Only a star can stand for another glob's wildcards.
    only_stars = not any(wildcard in wide for wildcard in "?[")
    shape = _CHARACTER_SET.sub("?", narrow)
    return wide == narrow or (only_stars and fnmatchcase(shape, wide))
