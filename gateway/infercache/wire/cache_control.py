"""The caller's `cache-control` header."""

import math
from dataclasses import dataclass

_MAX_AGE_DIGITS = 12


@dataclass(frozen=True, slots=True)
class CacheControl:
    no_cache: bool = False
    no_store: bool = False
    only_if_cached: bool = False
    max_age: float = math.inf


def parse_cache_control(value: bytes) -> CacheControl:
    """Unknown directives are ignored, and an unreadable age counts as zero, as in HTTP."""
    names = set()
    max_age = math.inf
    for directive in value.lower().split(b","):
        name, _, argument = (part.strip(b' \t"') for part in directive.partition(b"="))
        names.add(name)
        if name == b"max-age":
            max_age = min(max_age, int(argument[:_MAX_AGE_DIGITS]) if argument.isdigit() else 0)
    return CacheControl(
        no_cache=b"no-cache" in names or max_age == 0,
        no_store=b"no-store" in names,
        only_if_cached=b"only-if-cached" in names,
        max_age=max_age,
    )
