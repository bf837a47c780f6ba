"""Turns the text of one input's `data` into a raw tensor."""

import json
import struct
import time
from array import array as typed_array
from functools import cache
from itertools import chain
from types import GenericAlias
from typing import Any, Final

import msgspec
import numpy as np
import orjson

from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.document import MAX_DEPTH, shown
from infercache.protocol.kserve.rest.skeleton import Array
from infercache.protocol.kserve.tensors import DATATYPES, pack_elements

_CHUNK_BYTES: Final = 128 << 10
"""The bytes of numbers parsed at a time, which bounds memory and lets other threads run."""
_FEW: Final = 48
"""The count up to which struct narrows numbers faster than numpy."""
_MAX_DATA_DEPTH: Final = MAX_DEPTH - 3
_STRUCT_CODES: Final = {
    "INT8": "b",
    "INT16": "h",
    "INT32": "i",
    "INT64": "q",
    "UINT8": "B",
    "UINT16": "H",
    "UINT32": "I",
    "UINT64": "Q",
    "FP16": "e",
    "FP32": "f",
    "FP64": "d",
    "BOOL": "?",
}
_MAX_BETWEEN_STRINGS: Final = 4 << 20
"""The most bytes outside strings in a BYTES input's data.

Millions of numbers or empty arrays would each become an object before they were refused.
"""
_BETWEEN_BRACKETS: Final = ord("[") + 1
_WHITESPACE: Final = b" \t\r\n"
_NOT_STRUCTURE: Final = bytes(set(range(256)) - set(b"[],"))
_OPENING: Final = b"[" + _WHITESPACE
_UNUSUAL: Final = (msgspec.DecodeError, ValueError, OverflowError, struct.error)
"""What the quick ways raise for an array that they leave to `_read_slowly`."""


class Input:
    """Describes one input of a REST request, apart from its data."""

    def __init__(
        self, field: str, datatype: str, shape: list[int], count: int, dialect: Dialect
    ) -> None:
        self.field = field
        self.datatype = datatype
        self.shape = shape
        self.count = count
        self.triton = dialect is Dialect.TRITON
        self.width = DATATYPES[datatype].width
        self.kind = f"{dialect} {datatype} {shape} ".encode()
        """The dialect, datatype and shape, which together decide what the data's text means."""
        self.array = -1
        """The index of the input's data among the body's arrays, or -1 if the data is binary."""
        self.binary_size = 0
        self.floats = datatype.startswith("FP")
        self.wide = "d" if self.floats else "Q" if datatype == "UINT64" else "q"
        self.code = _STRUCT_CODES.get(datatype, "")
        self.is_few = 0 < count <= _FEW and datatype not in ("BOOL", "BYTES", "BF16")
        self.pack: Any = struct.Struct(f"<{count}{self.code}").pack if self.is_few else None

    def refusal(self, why: str) -> UntranslatableError:
        """Returns the error that says why this input's data cannot be translated."""
        return UntranslatableError(f"{self.field}.data {why}")

    def count_error(self, found: int | str) -> UntranslatableError:
        """Returns the error for data with more or fewer elements than the shape needs."""
        return self.refusal(f"has {found} elements, but shape {self.shape} needs {self.count}")


def read_elements(tensor: Input, body: bytes, array: Array) -> bytes:
    """Parses an input's JSON array into a raw tensor, or raises UntranslatableError."""
    if not tensor.width:
        return _read_strings(tensor, body, array)
    if array.end - array.start > _CHUNK_BYTES:
        return _read_in_chunks(tensor, body, array.start, array.end)
    text = body[array.start : array.end]
    raw = _read_few(tensor, text) if tensor.is_few else b""
    raw = raw or _read_numbers(tensor, text)
    if len(raw) != tensor.count * tensor.width:
        raise tensor.count_error(len(raw) // tensor.width)
    if text.find(b"[", 1) > 0:
        _check_nesting(tensor, text.translate(None, _NOT_STRUCTURE))
    return raw


def _read_few(tensor: Input, text: bytes) -> bytes:
    """Parses a short array of numbers quickly.

    Returns empty bytes if the array is unusual or wrong, which leaves it to `_read_numbers`.
    """
    try:
        raw: bytes = tensor.pack(*_parse(tensor, text))
    except _UNUSUAL:
        return b""
    return raw


def _parse(tensor: Input, text: bytes) -> list[Any]:
    """Parses an array whose numbers all lie at one depth, into a flat list."""
    depth = text.count(b"[", 0, len(text) - len(text.lstrip(_OPENING)))
    if depth > _MAX_DATA_DEPTH:
        raise ValueError
    numbers: list[Any] = _decoder(tensor.floats, depth).decode(text)
    for _ in range(depth - 1):
        numbers = list(chain.from_iterable(numbers))
    return numbers


@cache
def _decoder(floats: bool, depth: int) -> Any:
    """Makes the decoder for lists of floats or of integers, nested this deep."""
    kind: Any = float if floats else int
    for _ in range(depth):
        kind = GenericAlias(list, kind)
    return msgspec.json.Decoder(kind)


def _read_in_chunks(tensor: Input, body: bytes, start: int, end: int) -> bytes:
    """Parses a long array of numbers a chunk at a time.

    It cuts at commas, and closes and reopens the nested arrays that each cut falls in.
    """
    raws: list[bytes] = []
    structure: list[bytes] = []
    depth = size = 0
    is_flat = body.find(b"[", start + 1, end) < 0
    while start < end:
        stop = end if end - start <= _CHUNK_BYTES else body.rfind(b",", start, start + _CHUNK_BYTES)
        if stop < 0:
            raise tensor.refusal(f"has no comma in {_CHUNK_BYTES} bytes")
        piece = body[start:stop].strip(_WHITESPACE)
        after = 0 if stop == end else 1
        if not is_flat:
            structure.append(piece.translate(None, _NOT_STRUCTURE))
            after = depth + structure[-1].count(b"[") - structure[-1].count(b"]")
        is_whole = after == 0 if stop == end else after > 0
        if not is_whole or not piece or piece.startswith(b"]") or piece.endswith(b"["):
            raise tensor.refusal("is not valid JSON")
        raws.append(_read_numbers(tensor, b"[" * depth + piece + b"]" * after))
        size += len(raws[-1])
        if size > tensor.count * tensor.width:
            raise tensor.count_error("too many")
        start, depth = stop + 1, after
        time.sleep(0)  # compiled code never gives up the GIL unasked
    if size != tensor.count * tensor.width:
        raise tensor.count_error(size // tensor.width)
    if not is_flat:
        _check_nesting(tensor, b",".join(structure))
    return b"".join(raws)


def _read_numbers(tensor: Input, text: bytes) -> bytes:
    """Parses an array of numbers or booleans into raw bytes, and checks their range."""
    wide: Any = None
    if tensor.datatype != "BOOL":
        try:
            wide = np.frombuffer(typed_array(tensor.wide, _parse(tensor, text)), tensor.wide)
        except _UNUSUAL:
            wide = None
    try:
        if wide is None:
            wide = np.array(_read_slowly(tensor, text), tensor.wide)
        with np.errstate(over="ignore" if tensor.triton else "raise"):
            narrow = wide.astype(tensor.code, copy=False)
        if not tensor.floats and narrow is not wide and not (narrow == wide).all():
            raise OverflowError
    except (OverflowError, FloatingPointError):
        raise tensor.refusal(f"has a number out of range for {tensor.datatype}") from None
    raw: bytes = narrow.tobytes()
    return raw


def _read_slowly(tensor: Input, text: bytes) -> list[Any]:
    """Parses an array with the standard library: for booleans, and whatever msgspec refuses."""
    constants = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf} if tensor.triton else {}
    try:
        nested = json.loads(
            text.decode("ascii"), parse_constant=constants.__getitem__, parse_float=_finite
        )
    except KeyError as error:
        raise tensor.refusal(f"has {error.args[0]}, which is not JSON") from None
    except (ValueError, RecursionError):
        raise tensor.refusal("is not valid JSON") from None
    values = _flatten(tensor, nested, [], 1)
    kinds: tuple[type, ...] = (bool,) if tensor.datatype == "BOOL" else (int,)
    if tensor.floats:
        kinds = (int, float) if tensor.triton else (int, float, type(None))
    for value in values:
        if type(value) not in kinds:
            raise tensor.refusal(f"has {shown(value)}, which is not {tensor.datatype}")
    if tensor.wide == "Q" and min(values, default=0) < 0:
        raise OverflowError
    return values


def _finite(text: str) -> float:
    """Parses a float, and raises OverflowError if it is too large for a double."""
    value = float(text)
    if value in (np.inf, -np.inf):
        raise OverflowError
    return value


def _flatten(tensor: Input, nested: list[Any], values: list[Any], depth: int) -> list[Any]:
    """Appends the leaves of nested lists to `values`, and returns `values`."""
    if depth > _MAX_DATA_DEPTH:
        raise _too_deep(tensor)
    for value in nested:
        if isinstance(value, list):
            _flatten(tensor, value, values, depth + 1)
        else:
            values.append(value)
    return values


def _too_deep(tensor: Input) -> UntranslatableError:
    return tensor.refusal(f"nests the JSON more than {MAX_DEPTH} deep")


def _check_nesting(tensor: Input, found: bytes) -> None:
    """Raises UntranslatableError unless the server would accept how an array is nested.

    Triton flattens any nesting, and other servers need a flat array or the shape's own nesting.
    `found` is the brackets and commas of a nested array that has the right count.
    """
    if tensor.triton:
        if found.count(b"[") > _MAX_DATA_DEPTH:
            steps = _BETWEEN_BRACKETS - np.frombuffer(found.translate(None, b","), "i1")
            if np.cumsum(steps, dtype="i1").max() > _MAX_DATA_DEPTH:
                raise _too_deep(tensor)
        return
    expected = b""
    for dimension in reversed(tensor.shape):
        if dimension * (len(expected) + 1) > len(found):
            expected = b""
            break
        expected = b"[" + ((expected + b",") * dimension)[:-1] + b"]"
    if found != expected:
        raise tensor.refusal(f"is neither flat nor nested as shape {tensor.shape}")


def _read_strings(tensor: Input, body: bytes, array: Array) -> bytes:
    """Parses an array of strings into a raw BYTES tensor."""
    if array.end - array.start - array.in_strings > _MAX_BETWEEN_STRINGS:
        raise tensor.refusal("has too much that is not a string")
    text = body[array.start : array.end]
    try:
        nested = orjson.loads(text)
    except ValueError:
        nested = _parse_non_utf8(tensor, text)
    elements: list[bytes] = []
    values = _flatten(tensor, nested, [], 1)
    for value in values:
        if not isinstance(value, str):
            raise tensor.refusal(f"has {shown(value)}, which is not a string")
        elements.append(value.encode("utf-8", "surrogateescape"))
    if len(elements) != tensor.count:
        raise tensor.count_error(len(elements))
    if not tensor.triton and values != nested:
        _check_nesting(tensor, _structure_of(nested))
    return pack_elements(elements)


def _parse_non_utf8(tensor: Input, text: bytes) -> Any:
    """Parses an array whose strings are not UTF-8, as Triton does. Other servers refuse it."""
    try:
        # This refuses escaped surrogates, which would pass for such bytes.
        orjson.loads(text.decode("utf-8", "replace"))
        if tensor.triton:
            return json.loads(text.decode("utf-8", "surrogateescape"))
    except (ValueError, RecursionError):
        raise tensor.refusal("is not valid JSON") from None
    raise tensor.refusal("is not UTF-8")


def _structure_of(value: object) -> bytes:
    """Returns just the brackets and commas of a nested list's JSON."""
    if not isinstance(value, list):
        return b""
    return b"[" + b",".join([_structure_of(each) for each in value]) + b"]"
