"""The protocol's datatypes, and how their elements are laid out."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

_ELEMENT_LENGTH = struct.Struct("<I")
_MAX_DIMENSIONS = 64


class Datatype(NamedTuple):
    width: int
    """Bytes per raw element, or 0 if each element has a length of its own."""
    contents: str
    """The field that holds typed elements."""


DATATYPES = {
    "BOOL": Datatype(1, "bool_contents"),
    "INT8": Datatype(1, "int_contents"),
    "INT16": Datatype(2, "int_contents"),
    "INT32": Datatype(4, "int_contents"),
    "INT64": Datatype(8, "int64_contents"),
    "UINT8": Datatype(1, "uint_contents"),
    "UINT16": Datatype(2, "uint_contents"),
    "UINT32": Datatype(4, "uint_contents"),
    "UINT64": Datatype(8, "uint64_contents"),
    "FP16": Datatype(2, "bytes_contents"),
    "BF16": Datatype(2, "bytes_contents"),
    "FP32": Datatype(4, "fp32_contents"),
    "FP64": Datatype(8, "fp64_contents"),
    "BYTES": Datatype(0, "bytes_contents"),
}


def element_count(shape: Sequence[int]) -> int | None:
    """None for a shape that no tensor can have."""
    if len(shape) > _MAX_DIMENSIONS:
        return None
    count = 1
    for dimension in shape:
        if dimension < 0:
            return None
        count *= dimension
    return count


def element_offsets(raw: bytes | memoryview) -> list[int] | None:
    """Where each element of a raw BYTES tensor starts, then its end. None if lengths overrun it."""
    offsets = [0]
    position = 0
    while position + _ELEMENT_LENGTH.size <= len(raw):
        position += _ELEMENT_LENGTH.size + _ELEMENT_LENGTH.unpack_from(raw, position)[0]
        offsets.append(position)
    return offsets if position == len(raw) else None


def raw_holds(datatype: Datatype, raw: bytes | memoryview, count: int) -> bool:
    if datatype.width:
        return len(raw) == count * datatype.width
    offsets = element_offsets(raw)
    return offsets is not None and len(offsets) == count + 1
