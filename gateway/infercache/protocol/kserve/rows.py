"""Cuts requests and replies along their batch dimension, and joins replies again."""

from collections.abc import Sequence
from typing import Final

from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace
from infercache.protocol.kserve.columns import (
    Cutter,
    Raw,
    add_rows,
    note_sizes,
)
from infercache.protocol.kserve.key import derive_key, derive_keys
from infercache.protocol.kserve.memo import Memo
from infercache.protocol.kserve.pieces import size_of_all
from infercache.protocol.kserve.request import InferRequest, read_request
from infercache.protocol.kserve.response import with_id
from infercache.protocol.kserve.scan import (
    ID_TAG,
    REPLY_RAW_TAG,
    REQUEST_RAW_TAG,
    delimited,
    field_header,
    scan,
    with_fields,
)
from infercache.protocol.kserve.tensors import part_count
from infercache.protocol.request import Batch, BatchTooLargeError, UnsplittableError
from infercache_protos import inference

_MAX_ROWS: Final = 1024
_MAX_RAW_CELLS: Final = 1 << 14
"""Rows times tensors."""
_MAX_REBUILT_PARTS: Final = 1024
"""Rows times tensors and parameters, where each row needs an envelope of its own."""
_MAX_REPEATED_BYTES: Final = 4 << 20
"""Each row repeats its message's names and parameters."""
_MAX_TYPED_BYTES: Final = 1 << 20
_MAX_RAW_BYTES: Final = 16 << 20


class TensorBatch(Batch):
    """A request, cut along its first dimension. Raises UnsplittableError if it has no rows."""

    def __init__(self, request: InferRequest) -> None:
        self.request = request
        envelope, length = request.envelope, len(request.message)
        super().__init__(size := envelope.first_dimension)
        # Every row takes a byte at least.
        if not 0 < size <= length:
            raise UnsplittableError
        whole, tensors = envelope.parsed, request.tensors
        cutter = envelope.cutter = envelope.cutter or Cutter(whole.inputs, size)
        self._typed = not tensors
        self._rebuilds = self._typed or cutter.notes_sizes
        parts = part_count(whole.parameters, whole.inputs, whole.outputs) if self._rebuilds else 0
        _check_cost(size, len(tensors), parts, length)
        self._columns = cutter.columns(tensors)
        if size * (length - sum([len(tensor) for tensor in tensors])) > _MAX_REPEATED_BYTES:
            _check_repeats(size, len(self.message([0])), self._columns)

    def keys(self, space: Keyspace, headers: KeyedHeaders) -> list[bytes]:
        """Returns a key for each row: that of a request for the row alone."""
        envelope = self.request.envelope
        if self._rebuilds:
            return [derive_key(space, headers, self.row(index)) for index in range(self.size)]
        envelope.of_one_row = envelope.of_one_row or self.row(0).envelope
        return derive_keys(space, headers, envelope.of_one_row, self._columns)

    def part(self, rows: Sequence[int]) -> InferRequest:
        return read_request(self.message(rows, self.request.id))

    def check_reply(self, body: bytes) -> None:
        split_reply(body, self.size)

    def row(self, index: int) -> InferRequest:
        """Makes the request for one row, with no `id`."""
        return read_request(self.message([index]))

    def message(self, rows: Sequence[int], request_id: bytes = b"") -> bytes:
        """Builds the serialised request for these rows only."""
        whole = self.request.envelope.parsed
        part = inference.ModelInferRequest(
            model_name=whole.model_name,
            model_version=whole.model_version,
            parameters=whole.parameters,
            outputs=whole.outputs,
        )
        chosen = [[column[row] for row in rows] for column in self._columns]
        raw = add_rows(whole.inputs, part.inputs, chosen, self._typed)
        envelope = part.SerializeToString(deterministic=True)
        envelope += delimited(ID_TAG, request_id) if request_id else b""
        return with_fields(envelope, REQUEST_RAW_TAG, raw)


def split_reply(body: bytes, size: int) -> list[bytes]:
    """Cuts a reply into the one that each row would have had alone.

    `body` must have passed `inspect_reply`. Raises UnsplittableError.
    """
    envelope, _, tensors = scan(body, REPLY_RAW_TAG)
    whole = inference.ModelInferResponse.FromString(envelope)
    cutter = Cutter(whole.outputs, size)
    rebuilds = not tensors or cutter.notes_sizes
    parts = part_count(whole.parameters, whole.outputs) if rebuilds else 0
    _check_cost(size, len(tensors), parts, len(body))
    columns = cutter.columns(tensors)

    def envelope_of(row: int) -> bytes:
        part = inference.ModelInferResponse(
            model_name=whole.model_name,
            model_version=whole.model_version,
            parameters=whole.parameters,
        )
        add_rows(whole.outputs, part.outputs, [[column[row]] for column in columns], not tensors)
        return part.SerializeToString(deterministic=True)

    first = envelope_of(0)
    _check_repeats(size, len(first), [] if tensors else columns)
    if not tensors:
        return [first, *map(envelope_of, range(1, size))]
    return [
        with_fields(envelope_of(row) if rebuilds else first, REPLY_RAW_TAG, raw)
        for row, raw in enumerate(zip(*columns, strict=True))
    ]


def join_replies(bodies: list[bytes], request_id: bytes = b"") -> bytes:
    """Joins rows' replies into one. Raises UnsplittableError if more than their data differ."""
    envelope, _, tensors = scan(bodies[0], REPLY_RAW_TAG)
    if not tensors:
        return with_id(_join_typed(envelope, bodies), request_id)
    _check_cost(len(bodies), len(tensors), 0, size_of_all(bodies))
    columns = _raw_columns(bodies, envelope, tensors)
    sizes = tuple([size_of_all(column) for column in columns])
    pieces = [_batch_envelopes.for_size(len(envelope))(envelope, len(bodies), sizes)]
    for index, column in enumerate(columns):
        pieces.append(field_header(REPLY_RAW_TAG, sizes[index]))
        pieces += column
    pieces.append(with_id(b"", request_id))
    return b"".join(pieces)


def _first_of_batch(envelope: bytes) -> inference.ModelInferResponse:
    """Parses a row's envelope. Raises UnsplittableError unless each output has one row."""
    row = inference.ModelInferResponse.FromString(envelope)
    if not all(output.shape[:1] == [1] for output in row.outputs):
        raise UnsplittableError
    return row


def _batch_envelope(envelope: bytes, rows: int, raw_sizes: Sequence[int]) -> bytes:
    """Turns one row's envelope into that of a reply with this many rows."""
    whole = _first_of_batch(envelope)
    for output in whole.outputs:
        output.shape[0] = rows
    note_sizes(whole.outputs, raw_sizes)
    return whole.SerializeToString()


_batch_envelopes: Final = Memo(_batch_envelope)


def _check_cost(rows: int, raw_tensors: int, rebuilt_parts: int, size: int) -> None:
    """Raises BatchTooLargeError if cutting or joining this much would stall the loop."""
    if (
        rows > _MAX_ROWS
        or rows * raw_tensors > _MAX_RAW_CELLS
        or rows * rebuilt_parts > _MAX_REBUILT_PARTS
        or size > (_MAX_RAW_BYTES if raw_tensors else _MAX_TYPED_BYTES)
    ):
        raise BatchTooLargeError


def _check_repeats(rows: int, first_row_bytes: int, columns: list[list[Raw]]) -> None:
    """Raises BatchTooLargeError if the rows would repeat too many bytes of names and parameters.

    `columns` are those whose first cells are counted in `first_row_bytes`.
    """
    own = sum([len(column[0]) for column in columns])
    if (rows - 1) * (first_row_bytes - own) > _MAX_REPEATED_BYTES:
        raise BatchTooLargeError


def _raw_columns(bodies: list[bytes], envelope: bytes, tensors: list[Raw]) -> list[list[bytes]]:
    """Gathers each output's rows from rows' replies, given the first reply's parts."""
    if len(tensors) == 1 and bodies[0].endswith(tensors[0]):
        # One output of fixed size, as embeddings are: rows differ only in their last bytes.
        size = len(bodies[0])
        start = size - len(tensors[0])
        prefix = bodies[0][:start]
        column = [body[start:] for body in bodies if len(body) == size and body.startswith(prefix)]
        if len(column) == len(bodies):
            return [column]
    rows: list[list[Raw]] = []
    places: dict[bytes, list[int]] = {}
    for body in bodies:
        other, _, raw = scan(body, REPLY_RAW_TAG)
        if len(raw) != len(tensors):
            raise UnsplittableError
        if other != envelope and other not in places:
            _check_cost(len(places), 0, len(raw), 0)
            places[other] = _places(envelope, other)
        rows.append(raw if other == envelope else [raw[at] for at in places[other]])
    return [[bytes(cell) for cell in column] for column in zip(*rows, strict=True)]


def _places(envelope: bytes, other: bytes) -> list[int]:
    """Returns the index in `other` of each output of `envelope`. Raises UnsplittableError.

    Triton orders outputs and parameters as it pleases.
    """
    first, row = map(inference.ModelInferResponse.FromString, (envelope, other))
    for reply in (first, row):
        note_sizes(reply.outputs, [0] * len(reply.outputs))
    by_name = {output.name: at for at, output in enumerate(row.outputs)}
    places = [by_name.get(output.name, 0) for output in first.outputs]
    if (
        row.parameters != first.parameters
        or len(by_name) != len(places)
        or [row.outputs[at] for at in places] != list(first.outputs)
    ):
        raise UnsplittableError
    return places


def _join_typed(envelope: bytes, bodies: list[bytes]) -> bytes:
    """Joins the replies of rows whose contents are typed. Raises UnsplittableError."""

    def layout(reply: inference.ModelInferResponse) -> object:
        outputs = [(out.name, out.datatype, out.shape[:], out.parameters) for out in reply.outputs]
        return reply.parameters, outputs, len(reply.raw_output_contents)

    whole = _first_of_batch(envelope)
    _check_cost(len(bodies), 0, part_count(whole.parameters, whole.outputs), size_of_all(bodies))
    expected = layout(whole)
    for body in bodies[1:]:
        row = inference.ModelInferResponse.FromString(body)
        if layout(row) != expected:
            raise UnsplittableError
        for output, more in zip(whole.outputs, row.outputs, strict=True):
            output.contents.MergeFrom(more.contents)
    for output in whole.outputs:
        output.shape[0] = len(bodies)
    return whole.SerializeToString()
