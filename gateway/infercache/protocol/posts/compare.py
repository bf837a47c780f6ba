"""Whether two of a route's responses are the same answer, allowing for noise in their numbers."""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from infercache.protocol.kserve.tensors import unpack_elements

Close = Callable[[bytes, bytes], bool]
"""Compares two raw FP64 tensors of one length."""

_PER_CALL = ("id", "created")
_MAX_JSON_BYTES = 4 << 20
"""The parser holds the interpreter for as long as it runs, so longer bodies must be equal."""
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def same_body(first: bytes, second: bytes, close: Close) -> bool:
    if first == second:
        return True
    one, other = _inflated(first), _inflated(second)  # gzip notes the time
    if one == other or max(len(one), len(other)) > _MAX_JSON_BYTES:
        return one == other
    try:
        return _same(_document(one), _document(other), close)
    except (ValueError, OverflowError, RecursionError):
        return False


def same_items(first: bytes, second: bytes, count: int, close: Close) -> bool:
    """Only the items count: an input's share of `usage` depends on its batch."""
    pairs = zip(unpack_elements(first, count), unpack_elements(second, count), strict=True)
    try:
        return all(one == other or _same(_item(one), _item(other), close) for one, other in pairs)
    except (ValueError, OverflowError, RecursionError):
        return False


def _inflated(body: bytes) -> bytes:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = inflater.decompress(body, _MAX_JSON_BYTES)
    except zlib.error:
        return body
    return plain if inflater.eof and not inflater.unused_data else body


def _document(text: bytes) -> Any:
    document = json.loads(text)  # which takes NaN, as servers in Python write it
    if isinstance(document, dict):
        return {key: value for key, value in document.items() if key not in _PER_CALL}
    return document


def _item(text: bytes) -> Any:
    item = _document(text)
    if isinstance(item, dict) and isinstance(packed := item.get("embedding"), str):
        item["embedding"] = np.frombuffer(base64.b64decode(packed), "<f4").tolist()
    return item


def _same(one: Any, other: Any, close: Close) -> bool:
    floats: tuple[list[float], list[float]] = [], []
    return _alike(one, other, floats) and close(
        *(np.array(each, "<f8").tobytes() for each in floats)
    )


def _alike(one: Any, other: Any, floats: tuple[list[float], list[float]]) -> bool:
    """Whether all but the floats is equal. Those are gathered, to be compared at once."""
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
