"""Merges and prints what the gateways say of why a model's calls do not hit."""

from collections.abc import Iterable
from typing import Any

from infercache.cli.output import say
from infercache_protos import admin


def merged_hints(hints: Iterable[admin.Hint]) -> list[dict[str, Any]]:
    """Adds up the misses of the hints that several gateways give alike."""
    merged: dict[tuple[str, ...], dict[str, Any]] = {}
    for hint in hints:
        words = {"finding": hint.finding, "advice": hint.advice, "lines": list(hint.lines)}
        new = {"cause": hint.cause, "names": list(hint.names), "misses": 0, **words}
        merged.setdefault((hint.cause, *hint.names), new)["misses"] += hint.misses
    return list(merged.values())


def print_hint(model: str, hint: dict[str, Any]) -> None:
    """Prints what was seen and what to do, and then each line to add."""
    count = f"at least {hint['misses']} calls " if hint["misses"] else ""
    lines = [f"  {line}" for line in hint["lines"]]
    say(f"{model}: {count}{hint['finding']}. {hint['advice']}", *lines)
