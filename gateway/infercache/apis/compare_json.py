"""Whether two JSON documents are the same answer, allowing for noise in their numbers."""

import json
from typing import Any

import numpy as np

from infercache.config.reuse import Tolerance
from infercache.protocol.kserve.compare import all_close

MAX_JSON_BYTES = 4 << 20
"""The parser holds the interpreter for as long as it runs, so longer texts are not parsed."""
_PER_CALL = ("id", "created")


def same_json(first: bytes, second: bytes, tolerance: Tolerance) -> bool:
    """Compares two JSON texts by value, less a top-level `id` and `created`.

    Texts that are not JSON, or are too long to parse, agree only if their bytes are equal.
    """
    if first == second or max(len(first), len(second)) > MAX_JSON_BYTES:
        return first == second
    try:
        return same_values(document_in(first), document_in(second), tolerance)
    except (ValueError, RecursionError):
        return False


def document_in(text: bytes) -> Any:
    """Parses a response, and drops the fields that differ on every call. Raises ValueError."""
    document = json.loads(text)  # which takes NaN, as servers in Python write it
    if isinstance(document, dict):
        return {key: value for key, value in document.items() if key not in _PER_CALL}
    return document


def same_values(one: Any, other: Any, tolerance: Tolerance, precision: str = "FP32") -> bool:
    """Compares two parsed values. JSON names no precision, so the caller says what to assume."""
    floats: tuple[list[float], list[float]] = [], []
    try:
        if not _alike(one, other, floats):
            return False
        first, second = (np.array(each, "<f8").tobytes() for each in floats)
    except (OverflowError, RecursionError):
        return False
    return all_close("FP64", tolerance, first, second, precision)


def _alike(one: Any, other: Any, floats: tuple[list[float], list[float]]) -> bool:
    """Whether two values are equal apart from their floats, which are appended to `floats`."""
    kinds = {type(one), type(other)}
    if kinds in ({float}, {int, float}):  # some servers write 1.0 as 1
        floats[0].append(one)
        floats[1].append(other)
        return True
    if kinds == {dict}:
        return one.keys() == other.keys() and all(_alike(one[k], other[k], floats) for k in one)
    if kinds == {list} and len(one) == len(other):
        return all(_alike(*pair, floats) for pair in zip(one, other, strict=True))
    return len(kinds) == 1 and one == other
