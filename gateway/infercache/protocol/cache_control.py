"""The caller's `cache-control` header."""

import math
from dataclasses import dataclass
from typing import Final

from infercache.protocol.outcome import Reason
from infercache.protocol.status import Metadata

_MAX_AGE_DIGITS: Final = 12


@dataclass(frozen=True, slots=True)
class CacheControl:
    """Which answers the caller will take."""

    no_cache: bool = False
    bypass: Reason | None = None
    only_if_cached: bool = False
    exact: bool = False
    max_age: float = math.inf
    """Under `no-cache`, no age is young enough."""


def cache_control_of(metadata: Metadata) -> CacheControl:
    """Reads the `cache-control` directives in a call's headers.

    Unknown directives are ignored, and an unreadable age counts as zero, as in HTTP.
    """
    value = b",".join([value for name, value in metadata if name == b"cache-control"])
    names = set()
    max_age = math.inf
    for directive in value.lower().split(b","):
        name, _, argument = [part.strip(b' \t"') for part in directive.partition(b"=")]
        names.add(name)
        if name == b"max-age":
            max_age = min(max_age, int(argument[:_MAX_AGE_DIGITS]) if argument.isdigit() else 0)
    no_cache = b"no-cache" in names or max_age == 0
    return CacheControl(
        no_cache=no_cache,
        bypass=Reason.NO_STORE if b"no-store" in names else None,
        exact=b"exact" in names,
        only_if_cached=b"only-if-cached" in names,
        max_age=-math.inf if no_cache else max_age,
    )
