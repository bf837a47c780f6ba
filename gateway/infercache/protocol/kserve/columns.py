"""Cuts a message's tensors into columns of rows, and makes tensors of columns again."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Final, TypeVar

import numpy as np
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from infercache.protocol.kserve.scan import delimited
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    TYPED_FLOATS,
    element_count,
    element_offsets,
    packed,
    too_many_integers,
    too_many_strings,
)
from infercache.protocol.request import BatchTooLargeError, UnsplittableError
from infercache_protos import inference

_DATA_SIZE: Final = "binary_data_size"
"""KServe notes each raw tensor's length in this parameter, which must follow the cut."""

Raw = bytes | memoryview
Tensor = TypeVar(
    "Tensor",
    inference.ModelInferRequest.InferInputTensor,
    inference.ModelInferResponse.InferOutputTensor,
)


class Cutter:
    """Cuts the tensors that one envelope declares into rows.

    Reading an envelope's fields is slow, so its cutter is kept.
    """

    def __init__(self, tensors: Sequence[Tensor], rows: int) -> None:
        self.notes_sizes = any(_DATA_SIZE in tensor.parameters for tensor in tensors)
        self._tensors: Sequence[Any] = tensors
        self._rows = rows
        self._has_too_many_strings = too_many_strings(tensors)
        self._layouts: list[_RawLayout] = []

    def columns(self, raw: list[Raw]) -> list[list[Raw]]:
        """Returns each tensor's rows: of its raw contents, or else of its typed ones."""
        if self._has_too_many_strings or (not raw and too_many_integers(self._tensors)):
            raise BatchTooLargeError
        if not raw:
            return [_typed_rows(tensor, self._rows) for tensor in self._tensors]
        self._layouts = self._layouts or [_RawLayout(each, self._rows) for each in self._tensors]
        return [layout.cut(data) for layout, data in zip(self._layouts, raw, strict=True)]


class _RawLayout:
    """Where the rows of one raw tensor lie."""

    def __init__(self, tensor: Tensor, rows: int) -> None:
        self._rows = rows
        self._elements = _elements_per_row(tensor, rows)
        self._width = DATATYPES[tensor.datatype].width * self._elements
        noted = tensor.parameters.get(_DATA_SIZE)
        self._noted_size: int | None = None if noted is None else noted.int64_param

    def cut(self, raw: Raw) -> list[Raw]:
        """Cuts a raw tensor into rows. Raises UnsplittableError if it does not fit its shape."""
        rows, width, step = self._rows, self._width, self._elements
        if self._noted_size not in (None, len(raw)) or (width and len(raw) != width * rows):
            raise UnsplittableError
        if width:
            return [raw[row * width : (row + 1) * width] for row in range(rows)]
        strings = bytes(raw)
        if (offsets := element_offsets(strings, step * rows)) is None:
            raise UnsplittableError
        return [strings[offsets[row * step] : offsets[(row + 1) * step]] for row in range(rows)]


def note_sizes(tensors: Iterable[Tensor], sizes: Sequence[int]) -> None:
    """Updates `binary_data_size` in the tensors that have that parameter."""
    for tensor, size in zip(tensors, sizes, strict=False):
        if _DATA_SIZE in tensor.parameters:
            tensor.parameters[_DATA_SIZE].int64_param = size


def add_rows(
    sources: Iterable[Tensor],
    targets: "RepeatedCompositeFieldContainer[Tensor]",
    columns: Sequence[Sequence[Raw]],
    typed: bool,
) -> list[bytes]:
    """Adds a tensor like each source, holding its column. Returns the raw tensors to go with it."""
    joined = [b"".join(column) for column in columns]
    for index, source in enumerate(sources):
        target = targets.add()
        target.name, target.datatype = source.name, source.datatype
        target.shape.extend(source.shape)
        target.shape[0] = len(columns[index])
        if source.parameters:
            target.parameters.MergeFrom(source.parameters)
        if typed:
            target.contents.MergeFromString(joined[index])
        elif source.HasField("contents"):
            target.contents.SetInParent()  # MLServer sends it empty beside raw contents
    if typed:
        return []
    note_sizes(targets, [len(raw) for raw in joined])
    return joined


def _elements_per_row(tensor: Tensor, size: int) -> int:
    """Counts the elements in each row. Raises UnsplittableError unless there are `size` rows."""
    shape = tensor.shape
    count = element_count(shape)
    if not count or not shape or shape[0] != size or tensor.datatype not in DATATYPES:
        raise UnsplittableError
    return count // size


def _typed_rows(tensor: Tensor, size: int) -> list[Raw]:
    """Returns each row's `contents`, serialised.

    Raises UnsplittableError if the elements are in the wrong field, or do not fill the shape.
    """
    elements = _elements_per_row(tensor, size)
    filled = tensor.contents.ListFields()
    name = DATATYPES[tensor.datatype].contents
    if [(field.name, len(values)) for field, values in filled] != [(name, elements * size)]:
        raise UnsplittableError
    field, values = filled[0]
    tag = field.number << 3 | 2
    if name == "bytes_contents":
        rows = [values[start : start + elements] for start in range(0, len(values), elements)]
        return [inference.InferTensorContents(bytes_contents=r).SerializeToString() for r in rows]
    numbers = packed(tensor.contents, name)
    width = len(numbers) // size
    ends: Iterable[int] = range(width, len(numbers) + 1, width)
    if name not in TYPED_FLOATS and len(numbers) != len(values):
        last_bytes = np.flatnonzero(np.frombuffer(numbers, "u1") < 0x80)  # of each varint
        ends = (last_bytes[elements - 1 :: elements] + 1).tolist()
    return [delimited(tag, numbers[start:end]) for start, end in pairwise([0, *ends])]
