"""Cuts requests and replies along their batch dimension, and joins replies again."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, derive_key, derive_keys
from infercache.protocol.request import Request, read_request
from infercache.protocol.scan import ID_TAG, REPLY_RAW_TAG, REQUEST_RAW_TAG, delimited, scan
from infercache.protocol.tensors import DATATYPES, element_count, element_offsets
from infercache_protos import inference

_MAX_REPEATED_BYTES = 16 << 20
"""Each row repeats the request's parameters, which must not multiply into a long pause."""

_DATA_SIZE = "binary_data_size"
"""KServe notes each raw tensor's length in this parameter, which must follow the cut."""

Raw = bytes | memoryview
Tensor = TypeVar(
    "Tensor",
    inference.ModelInferRequest.InferInputTensor,
    inference.ModelInferResponse.InferOutputTensor,
)


class UnsplittableError(ValueError):
    """The tensors are not a batch of rows."""


class Batch:
    """A request, seen as rows. Raises UnsplittableError if it is no such thing."""

    def __init__(self, request: Request) -> None:
        self.request = request
        inputs = request.envelope.parsed.inputs
        self.size = size = inputs[0].shape[0] if inputs and inputs[0].shape else 0
        # Every row takes a byte at least, so a lying shape makes no long loop.
        if not 0 < size <= len(request.message):
            raise UnsplittableError
        self._columns = [
            _raw_rows(tensor, raw, size)
            for tensor, raw in zip(inputs, request.tensors, strict=False)
        ]
        if not request.tensors:
            for tensor in inputs:
                _typed_width(tensor, size)
        limit = _MAX_REPEATED_BYTES + 2 * len(request.message)
        if size * len(request.message) > limit:
            whole = request.envelope.parsed
            shared = len(self.message([0])) if not self._columns else whole.ByteSize()
            if size * shared > limit:
                raise UnsplittableError

    def keys(self, space: Keyspace, headers: KeyedHeaders) -> list[bytes]:
        """A key for each row: that of a request for the row alone."""
        envelope = self.request.envelope
        if not self._columns or _notes_sizes(envelope.parsed.inputs):
            return [derive_key(space, headers, self.row(index)) for index in range(self.size)]
        envelope.of_one_row = envelope.of_one_row or self.row(0).envelope
        return derive_keys(space, headers, envelope.of_one_row, self._columns)

    def row(self, index: int) -> Request:
        return read_request(self.message([index]))

    def message(self, rows: Sequence[int], request_id: bytes = b"") -> bytes:
        """A request for these rows only."""
        whole = self.request.envelope.parsed
        part = inference.ModelInferRequest(
            model_name=whole.model_name,
            model_version=whole.model_version,
            parameters=whole.parameters,
            outputs=whole.outputs,
        )
        for tensor in whole.inputs:
            _copy_rows(tensor, part.inputs.add(), rows, typed=not self._columns)
        raw = [b"".join([column[row] for row in rows]) for column in self._columns]
        _note_sizes(part.inputs, raw)
        fields = [part.SerializeToString(deterministic=True)]
        fields += [delimited(ID_TAG, request_id)] if request_id else []
        fields += [delimited(REQUEST_RAW_TAG, tensor) for tensor in raw]
        return b"".join(fields)


def split_reply(body: bytes, size: int) -> list[bytes]:
    """The reply that each row would have had alone. `body` must have passed `inspect_reply`."""
    envelope, _, tensors = scan(body, REPLY_RAW_TAG)
    whole = inference.ModelInferResponse.FromString(envelope)

    def envelope_of(row: int, raw: Sequence[Raw] = ()) -> bytes:
        part = inference.ModelInferResponse(
            model_name=whole.model_name,
            model_version=whole.model_version,
            parameters=whole.parameters,
        )
        for output in whole.outputs:
            _copy_rows(output, part.outputs.add(), [row], typed=not tensors)
        _note_sizes(part.outputs, raw)
        return part.SerializeToString(deterministic=True)

    if not tensors:
        for output in whole.outputs:
            _typed_width(output, size)
        return [envelope_of(row) for row in range(size)]
    columns = [_raw_rows(out, raw, size) for out, raw in zip(whole.outputs, tensors, strict=True)]
    shared = b"" if _notes_sizes(whole.outputs) else envelope_of(0)
    return [
        b"".join([shared or envelope_of(row, raw), *(delimited(REPLY_RAW_TAG, r) for r in raw)])
        for row, raw in enumerate(zip(*columns, strict=True))
    ]


def join_replies(bodies: Sequence[bytes]) -> bytes:
    """One reply from its rows. Raises UnsplittableError if more than their contents differ."""
    first = bodies[0]
    envelope, _, tensors = scan(first, REPLY_RAW_TAG)
    whole = inference.ModelInferResponse.FromString(envelope)
    if not all(output.shape[:1] == [1] for output in whole.outputs):
        raise UnsplittableError
    if tensors:
        columns = _raw_columns(bodies, envelope, tensors)
    else:
        columns = []
        _append_typed(whole, bodies[1:])
    for output in whole.outputs:
        output.shape[0] = len(bodies)
    _note_sizes(whole.outputs, columns)
    return b"".join([whole.SerializeToString(), *(delimited(REPLY_RAW_TAG, c) for c in columns)])


def _raw_columns(bodies: Sequence[bytes], envelope: bytes, tensors: list[Raw]) -> list[bytes]:
    if len(tensors) == 1 and bodies[0].endswith(tensors[0]):
        # One output of fixed size, as embeddings are: rows differ only in their last bytes.
        size = len(bodies[0])
        start = size - len(tensors[0])
        prefix = bodies[0][:start]
        column = [body[start:] for body in bodies if len(body) == size and body.startswith(prefix)]
        if len(column) == len(bodies):
            return [b"".join(column)]
    rows = []
    for body in bodies:
        other, _, raw = scan(body, REPLY_RAW_TAG)
        if len(raw) != len(tensors):
            raise UnsplittableError
        rows.append(raw if other == envelope else [raw[at] for at in _places(envelope, other)])
    return [b"".join(column) for column in zip(*rows, strict=True)]


def _places(envelope: bytes, other: bytes) -> list[int]:
    """Where `other` has each output. Triton orders outputs and parameters as it pleases."""
    first, row = map(inference.ModelInferResponse.FromString, (envelope, other))
    outputs = list(row.outputs)
    for reply in (first, row):
        _note_sizes(reply.outputs, [b""] * len(reply.outputs))
    if row.parameters != first.parameters or any(out not in outputs for out in first.outputs):
        raise UnsplittableError
    return [outputs.index(output) for output in first.outputs]


def _append_typed(whole: inference.ModelInferResponse, bodies: Sequence[bytes]) -> None:
    def layout(reply: inference.ModelInferResponse) -> object:
        outputs = [(out.name, out.datatype, out.shape, out.parameters) for out in reply.outputs]
        return reply.parameters, outputs, len(reply.raw_output_contents)

    for body in bodies:
        row = inference.ModelInferResponse.FromString(body)
        if layout(row) != layout(whole):
            raise UnsplittableError
        for output, more in zip(whole.outputs, row.outputs, strict=True):
            output.contents.MergeFrom(more.contents)


def _notes_sizes(tensors: Iterable[Tensor]) -> bool:
    return any(_DATA_SIZE in tensor.parameters for tensor in tensors)


def _note_sizes(tensors: Iterable[Tensor], contents: Sequence[Raw]) -> None:
    for tensor, raw in zip(tensors, contents, strict=False):
        if _DATA_SIZE in tensor.parameters:
            tensor.parameters[_DATA_SIZE].int64_param = len(raw)


def _elements_per_row(tensor: Tensor, size: int) -> int:
    shape = tensor.shape
    count = element_count(shape)
    if not count or not shape or shape[0] != size or tensor.datatype not in DATATYPES:
        raise UnsplittableError
    return count // size


def _raw_rows(tensor: Tensor, raw: Raw, size: int) -> list[Raw]:
    elements = _elements_per_row(tensor, size)
    if _DATA_SIZE in tensor.parameters and tensor.parameters[_DATA_SIZE].int64_param != len(raw):
        raise UnsplittableError
    if width := DATATYPES[tensor.datatype].width * elements:
        if len(raw) != width * size:
            raise UnsplittableError
        return [raw[start : start + width] for start in range(0, len(raw), width)]
    offsets = element_offsets(raw)
    if offsets is None or len(offsets) != elements * size + 1:
        raise UnsplittableError
    return [raw[start:end] for start, end in pairwise(offsets[::elements])]


def _typed_width(tensor: Tensor, size: int) -> int:
    """Elements a row. Contents in the wrong field, or of the wrong length, are not split."""
    elements = _elements_per_row(tensor, size)
    filled = [(field.name, len(values)) for field, values in tensor.contents.ListFields()]
    if filled != [(DATATYPES[tensor.datatype].contents, elements * size)]:
        raise UnsplittableError
    return elements


def _copy_rows(source: Tensor, target: Tensor, rows: Sequence[int], *, typed: bool) -> None:
    target.name, target.datatype = source.name, source.datatype
    target.shape.extend([len(rows), *source.shape[1:]])
    target.parameters.MergeFrom(source.parameters)
    if source.HasField("contents"):
        target.contents.SetInParent()  # MLServer sends it empty beside raw contents
    if typed:
        field = DATATYPES[source.datatype].contents
        width = _elements_per_row(source, source.shape[0])
        values, copied = getattr(source.contents, field), getattr(target.contents, field)
        for row in rows:
            copied.extend(values[row * width : (row + 1) * width])
