"""Whether two JSON documents are the same answer, allowing for noise in their numbers."""

import json
from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np

from infercache.apis.timing_fields import timing_fields
from infercache.cache.comparison import Comparison
from infercache.config.reuse import Tolerance
from infercache.protocol.kserve.compare import all_close

MAX_JSON_BYTES = 4 << 20
"""The parser holds the interpreter for as long as it runs, so longer texts are not parsed."""
_MOST_NAMED = 16
_ABSENT = object()


def same_json(first: bytes, second: bytes, comparison: Comparison) -> bool:
    """Compares two responses by value, less the ignored fields and those that time a call.

    Texts that are not JSON, or are too long to parse, agree only if their bytes are equal.
    """
    if first == second or max(len(first), len(second)) > MAX_JSON_BYTES:
        return first == second
    try:
        one, other = _document_in(first), _document_in(second)
    except (ValueError, RecursionError):
        return False
    ignored = comparison.ignored | (timing_fields(one) & timing_fields(other))
    if same_fields(one, other, Comparison(comparison.tolerance, ignored, comparison.differing)):
        return True
    if isinstance(one, dict) and one.keys() <= {*ignored, *comparison.differing}:
        comparison.differing.append("")  # no other field is left to be the answer
    return False


def same_values(one: Any, other: Any, tolerance: Tolerance, precision: str = "FP32") -> bool:
    """Compares two parsed values in full."""
    return same_fields(one, other, Comparison(tolerance), precision)


def same_fields(
    one: Any, other: Any, comparison: Comparison, precision: str = "FP32", at: str = ""
) -> bool:
    """Compares two parsed values, less the ignored fields, and notes the fields that differ.

    JSON names no precision, so the caller says what to assume. `at` is the path of the values in
    their responses, if they are only a part.
    """
    walk = _Walk(comparison.ignored)
    try:
        walk.compare(one, other, at)
        differing = [*walk.unequal, *walk.far_apart(comparison.tolerance, precision)]
    except (OverflowError, RecursionError):
        return False
    comparison.differing += differing[:_MOST_NAMED]
    return not differing


def _document_in(text: bytes) -> Any:
    """Parses a response. One with a document on each line, as Ollama streams, gives a list."""
    try:
        return json.loads(text)  # which takes NaN, as servers in Python write it
    except json.JSONDecodeError:
        return [json.loads(line) for line in text.splitlines()]


class _Walk:
    """One pass over two values, which sets their unequal floats aside to be compared at once."""

    def __init__(self, ignored: frozenset[str]) -> None:
        self.unequal: dict[str, None] = {}
        """The paths at which something other than a float differs, in order."""
        self._ignored = ignored
        self._floats: defaultdict[str, list[float]] = defaultdict(list)
        """By path, the floats of the two values in turn."""

    def compare(self, one: Any, other: Any, path: str) -> None:
        kinds = {type(one), type(other)}
        if kinds in ({float}, {int, float}):  # some servers write 1.0 as 1
            if one != other:
                self._floats[path] += one, other
        elif kinds == {dict}:
            for name in one | other:
                inner = f"{path}.{name}" if path else name
                if inner not in self._ignored:
                    self.compare(one.get(name, _ABSENT), other.get(name, _ABSENT), inner)
        elif kinds == {list} and len(one) == len(other):
            for item, twin in zip(one, other, strict=True):
                self.compare(item, twin, path)
        elif len(kinds) > 1 or one != other:
            self.unequal[path] = None

    def far_apart(self, tolerance: Tolerance, precision: str) -> list[str]:
        """Returns the first paths whose floats differ by more than the tolerance."""

        def are_close(floats: list[float]) -> bool:
            both = np.array(floats, "<f8")
            return all_close(
                "FP64", tolerance, both[::2].tobytes(), both[1::2].tobytes(), precision
            )

        if are_close([each for floats in self._floats.values() for each in floats]):
            return []
        first = islice(self._floats.items(), _MOST_NAMED)
        return [path for path, floats in first if not are_close(floats)] or [""]
