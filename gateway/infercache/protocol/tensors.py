"""The protocol's datatypes, and how their elements are laid out."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from infercache_protos import inference

_ELEMENT_LENGTH = struct.Struct("<I")
_MAX_DIMENSIONS = 64


class Datatype(NamedTuple):
    width: int
    """Bytes per raw element, or 0 if each element has a length of its own."""
    contents: str
    """The field that holds typed elements."""
    numpy: str


DATATYPES = {
    "BOOL": Datatype(1, "bool_contents", "?"),
    "INT8": Datatype(1, "int_contents", "i1"),
    "INT16": Datatype(2, "int_contents", "<i2"),
    "INT32": Datatype(4, "int_contents", "<i4"),
    "INT64": Datatype(8, "int64_contents", "<i8"),
    "UINT8": Datatype(1, "uint_contents", "u1"),
    "UINT16": Datatype(2, "uint_contents", "<u2"),
    "UINT32": Datatype(4, "uint_contents", "<u4"),
    "UINT64": Datatype(8, "uint64_contents", "<u8"),
    "FP16": Datatype(2, "bytes_contents", "<f2"),
    "BF16": Datatype(2, "bytes_contents", "<u2"),
    "FP32": Datatype(4, "fp32_contents", "<f4"),
    "FP64": Datatype(8, "fp64_contents", "<f8"),
    "BYTES": Datatype(0, "bytes_contents", "O"),
}
_TYPED_AS = {datatype.contents: datatype.numpy for datatype in DATATYPES.values()}
"""The widest datatype that each field holds."""


def element_count(shape: Sequence[int]) -> int | None:
    """How many elements a shape holds, or None if no tensor can have it."""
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


def pack_elements(elements: Iterable[bytes]) -> bytes:
    return b"".join(_ELEMENT_LENGTH.pack(len(element)) + element for element in elements)


def datatype_of(declared: inference.ModelInput | inference.ModelOutput) -> str:
    """A config's datatype, as requests spell it."""
    if declared.data_type not in inference.DataType.values():
        return ""
    name = inference.DataType.Name(declared.data_type)
    return name.removeprefix("TYPE_").replace("STRING", "BYTES")


def raw_holds(datatype: Datatype, raw: bytes | memoryview, count: int) -> bool:
    if datatype.width:
        return len(raw) == count * datatype.width
    offsets = element_offsets(raw)
    return offsets is not None and len(offsets) == count + 1


def to_array(name: str, raw: bytes | memoryview) -> NDArray[Any]:
    """The flat elements of a raw tensor of any datatype but BYTES. BF16 is widened to FP32."""
    array = np.frombuffer(raw, DATATYPES[name].numpy)
    return (array.astype("<u4") << 16).view("<f4") if name == "BF16" else array


def raw_from_typed(name: str, contents: inference.InferTensorContents) -> bytes:
    datatype = DATATYPES[name]
    elements = getattr(contents, datatype.contents)
    if not datatype.width:
        return pack_elements(elements)
    if datatype.contents == "bytes_contents":
        return b"".join(elements)
    return np.array(list(elements), _TYPED_AS[datatype.contents]).astype(datatype.numpy).tobytes()


def raw_if_lossless(tensor: inference.ModelInferRequest.InferInputTensor) -> bytes | None:
    """Typed contents as raw bytes; None if a server might refuse them, or read them otherwise."""
    datatype = DATATYPES.get(tensor.datatype)
    filled = [field.name for field, _ in tensor.contents.ListFields()]
    if datatype is None or filled != [datatype.contents] or tensor.datatype in ("FP16", "BF16"):
        return None
    raw = raw_from_typed(tensor.datatype, tensor.contents)
    narrowed = datatype.width and datatype.numpy != _TYPED_AS[datatype.contents]
    if narrowed and to_array(tensor.datatype, raw).tolist() != getattr(tensor.contents, filled[0]):
        return None
    return raw
