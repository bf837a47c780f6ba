"""Reads from the end of a response how much of the prompt the engine found in its prefix cache."""

import re
from typing import Final

from infercache.telemetry.counters import Usage

_COUNT: Final = re.compile(rb"\s*:\s*(\d{1,9})\b")


def usage_in(tail: bytes) -> Usage | None:
    """Reads `usage`, or else llama.cpp's `timings`. Returns None if the response has neither.

    The tail is not parsed. Generated text cannot pass for a field, as its quotes are escaped.
    """
    prompt, cached = _last(b'"prompt_tokens"', tail), _last(b'"cached_tokens"', tail)
    if cached is None:
        cached = _last(b'"cache_n"', tail)
    if prompt is None:
        computed = _last(b'"prompt_n"', tail)
        if computed is None or cached is None:
            return None
        prompt = computed + cached
    return Usage(prompt, None if cached is None else min(cached, prompt))


def _last(name: bytes, tail: bytes) -> int | None:
    """Returns the count in the last field of this name, or None."""
    at = tail.rfind(name)
    found = _COUNT.match(tail, at + len(name)) if at >= 0 else None
    return None if found is None else int(found[1])
