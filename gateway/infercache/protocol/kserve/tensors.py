"""Defines KServe's datatypes, and converts their elements between raw and typed form."""

import struct
from collections.abc import Iterable, Sequence, Sized
from itertools import pairwise
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from infercache.protocol.kserve.scan import delimited, long_length
from infercache_protos import inference

_ELEMENT_LENGTH: Final = struct.Struct("<I")
_MAX_DIMENSIONS: Final = 64
_MAX_STRINGS: Final = 1 << 16
_MAX_TYPED_INTEGERS: Final = 1 << 18

Tensor = (
    inference.ModelInferRequest.InferInputTensor | inference.ModelInferResponse.InferOutputTensor
)


class Datatype(NamedTuple):
    """How the elements of one datatype are held in raw bytes, in typed contents and in numpy."""

    width: int
    """Bytes per raw element, or 0 if each element has a length of its own."""
    contents: str
    """The field that holds typed elements."""
    numpy: str


DATATYPES: Final = {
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
_TYPED_AS: Final = {datatype.contents: datatype.numpy for datatype in DATATYPES.values()}
"""The widest datatype that each field holds."""
_PACKED_TAGS: Final = {
    field.name: field.number << 3 | 2 for field in inference.InferTensorContents.DESCRIPTOR.fields
}
TYPED_FLOATS: Final = ("fp32_contents", "fp64_contents")


def element_count(shape: Sequence[int]) -> int | None:
    """Returns how many elements a shape holds, or None if no tensor can have the shape."""
    if len(shape) > _MAX_DIMENSIONS:
        return None
    count = 1
    for dimension in shape:
        if dimension < 0:
            return None
        count *= dimension
    return count


def element_offsets(raw: bytes | memoryview, count: int) -> list[int] | None:
    """Returns where each element of a raw BYTES tensor starts, and then the tensor's end.

    Returns None unless the tensor has exactly `count` elements.
    """
    data, offsets, position = bytes(raw), [0], 0
    for _ in range(count):
        if (start := position + 4) > len(data):
            return None
        low, high = data[position] | data[position + 1] << 8, data[start - 2] | data[start - 1] << 8
        position = start + (high << 16 | low)
        offsets.append(position)
    return offsets if position == len(data) else None


def unpack_elements(raw: bytes | memoryview, count: int) -> list[bytes]:
    """Returns the elements of a raw BYTES tensor, or an empty list unless there are `count`."""
    data = bytes(raw)
    return [data[start + 4 : end] for start, end in pairwise(element_offsets(data, count) or [])]


def pack_elements(elements: Iterable[bytes | memoryview]) -> bytes:
    """Builds a raw BYTES tensor, in which each element follows its length."""
    return b"".join([_ELEMENT_LENGTH.pack(len(element)) + element for element in elements])


def datatype_of(declared: inference.ModelInput | inference.ModelOutput) -> str:
    """Returns the datatype of a config's input or output as requests spell it, or ""."""
    if declared.data_type not in inference.DataType.values():
        return ""
    name = inference.DataType.Name(declared.data_type)
    return name.removeprefix("TYPE_").replace("STRING", "BYTES")


def raw_holds(datatype: Datatype, raw: bytes | memoryview, count: int) -> bool:
    """Whether the raw bytes are exactly `count` elements of this datatype."""
    if datatype.width:
        return len(raw) == count * datatype.width
    return element_offsets(raw, count) is not None


def to_array(name: str, raw: bytes | memoryview) -> NDArray[Any]:
    """Returns the flat elements of a raw tensor of any datatype but BYTES. BF16 becomes FP32."""
    array = np.frombuffer(raw, DATATYPES[name].numpy)
    return (array.astype("<u4") << 16).view("<f4") if name == "BF16" else array


def raw_from_typed(name: str, contents: inference.InferTensorContents) -> bytes:
    """Converts typed contents of the datatype `name` to raw bytes."""
    datatype = DATATYPES[name]
    elements = getattr(contents, datatype.contents)
    if not datatype.width:
        return pack_elements(elements)
    if datatype.contents == "bytes_contents":
        return b"".join(elements)
    if datatype.contents in TYPED_FLOATS:
        return bytes(packed(contents, datatype.contents))
    wide = np.array(elements[:], _TYPED_AS[datatype.contents])
    return wide.astype(datatype.numpy).tobytes()


def packed(contents: inference.InferTensorContents, field: str) -> bytes | memoryview:
    """Returns a typed field's numbers as protobuf packs them, with no Python object for each.

    For floats, these are the raw tensor's bytes.
    """
    if not getattr(contents, field):
        return b""
    serialized, position = contents.SerializeToString(), 0
    while True:
        length, start = long_length(serialized, position + 1)
        if serialized[position] == _PACKED_TAGS[field]:
            return memoryview(serialized)[start : start + length]
        position = start + length


def add_packed(
    contents: inference.InferTensorContents, field: str, numbers: bytes | memoryview
) -> None:
    """Appends numbers, in the form that `packed` returns, to a typed field."""
    contents.MergeFromString(delimited(_PACKED_TAGS[field], numbers))


def part_count(
    parameters: Sized,
    *sides: Iterable[Tensor | inference.ModelInferRequest.InferRequestedOutputTensor],
) -> int:
    """Counts a message's tensors and parameters, including the tensors' own parameters."""
    return len(parameters) + sum([1 + len(each.parameters) for side in sides for each in side])


def too_many_strings(tensors: Iterable[Tensor]) -> bool:
    """Whether the tensors have so many BYTES elements that walking them would stall the loop."""
    counts = [element_count(each.shape) or 0 for each in tensors if each.datatype == "BYTES"]
    return sum(counts) > _MAX_STRINGS


def too_many_integers(tensors: Iterable[Tensor]) -> bool:
    """Whether the tensors have so many typed integers that converting them would stall the loop."""
    fields = [field for each in tensors for field in each.contents.ListFields()]
    counts = [len(values) for field, values in fields if field.name not in TYPED_FLOATS]
    return sum(counts) > _MAX_TYPED_INTEGERS


def raw_if_lossless(tensor: inference.ModelInferRequest.InferInputTensor) -> bytes | None:
    """Converts typed contents to raw bytes.

    Returns None if a server might refuse the typed contents, or read other values from them.
    """
    datatype = DATATYPES.get(tensor.datatype)
    filled = [field.name for field, _ in tensor.contents.ListFields()]
    if datatype is None or filled != [datatype.contents] or tensor.datatype in ("FP16", "BF16"):
        return None
    raw = raw_from_typed(tensor.datatype, tensor.contents)
    narrowed = datatype.width and datatype.numpy != _TYPED_AS[datatype.contents]
    if (
        narrowed
        and to_array(tensor.datatype, raw).tolist() != getattr(tensor.contents, filled[0])[:]
    ):
        return None
    return raw
