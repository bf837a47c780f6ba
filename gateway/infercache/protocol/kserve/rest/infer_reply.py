"""Translates a ModelInfer reply into a REST one, with each output as JSON or as binary."""

import json
import struct
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np
import orjson
from google.protobuf.message import DecodeError

from infercache.protocol.kserve.memo import Memo
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.document import shown
from infercache.protocol.kserve.scan import REPLY_RAW_TAG, UnscannableError, scan
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    element_count,
    element_offsets,
    raw_from_typed,
)
from infercache_protos import inference

_CHUNK_ELEMENTS: Final = 1 << 15
"""The elements written at a time, so that other threads can run in between."""
_FEW: Final = 64
"""The count up to which struct unpacks numbers faster than numpy."""
_NULL_START: Final = ord("n")

Recall = Callable[[bytes, bytes, Callable[[], bytes]], bytes]
"""Takes a form's name, a raw tensor, and what writes it in that form. It may reuse a result."""


class Form(NamedTuple):
    """Says how a caller wants its outputs encoded: as JSON or as binary."""

    dialect: Dialect
    binary: bool
    exceptions: frozenset[str] = frozenset()
    """The names of the outputs that are encoded the opposite way to `binary`."""
    size: int = 0
    """The total length of the names in `exceptions`."""


class _Output:
    """Describes one output of a reply, and holds the JSON that comes before its data."""

    def __init__(self, tensor: Any, form: Form) -> None:
        self.field = f"output {shown(tensor.name)}"
        self.datatype: str = tensor.datatype
        self.triton = form.dialect is Dialect.TRITON
        self.binary = form.binary != (tensor.name in form.exceptions)
        count = element_count(tensor.shape)
        if self.datatype not in DATATYPES or count is None:
            raise UntranslatableError(f"{self.field} has an unknown datatype or shape")
        if not self.binary and self.datatype in ("BF16", "FP16" if self.triton else ""):
            raise UntranslatableError(
                f"{self.field} is {self.datatype}, which JSON cannot hold; ask for binary_data"
            )
        self.count = count
        self.json_form = f"{form.dialect} {self.datatype}".encode()
        self.width = DATATYPES[self.datatype].width
        self.dtype: Any = np.dtype(DATATYPES[self.datatype].numpy)
        self.floats = self.datatype.startswith("FP")
        is_few = self.width and count <= _FEW
        code = {"l": "q", "L": "Q"}.get(self.dtype.char, self.dtype.char)
        self.unpack: Any = struct.Struct(f"<{count}{code}").unpack if is_few else None

        members = {"name": tensor.name, "datatype": self.datatype, "shape": list(tensor.shape)}
        parameters = parameters_of(tensor)
        parameters.pop("binary_data_size", None)
        if parameters or self.binary:
            members["parameters"] = parameters | ({"binary_data_size": 0} if self.binary else {})
        text = _dumps(members)
        self.json_start = text[: -len(b"0}}")] if self.binary else text[:-1] + b',"data":'

    def shape_error(self) -> UntranslatableError:
        return UntranslatableError(f"the data of {self.field} does not fit its shape")


class _Layout:
    """The JSON for a reply's envelope. A model repeats its envelopes, so layouts are cached."""

    def __init__(self, envelope: bytes, form: Form) -> None:
        reply = _parse(envelope)
        members: dict[str, Any] = {"model_name": reply.model_name}
        if reply.model_version:
            members["model_version"] = reply.model_version
        if reply.parameters:
            members["parameters"] = parameters_of(reply)
        self.json_start = _dumps(members)[1:-1] + b',"outputs":['
        self.outputs = [_Output(tensor, form) for tensor in reply.outputs]
        self.typed: Any = reply.outputs


_layouts: Final = Memo(_Layout)


def write_infer(body: bytes, form: Form, recall: Recall | None = None) -> tuple[bytes, int | None]:
    """Returns a reply's HTTP body, and its Inference-Header-Content-Length if it needs one.

    `body` is a serialised ModelInferResponse, with the caller's `id`. Raises UntranslatableError
    if it is malformed, or JSON cannot hold an output. Without `recall`, safe in any thread.
    """
    try:
        envelope, reply_id, tensors = scan(body, REPLY_RAW_TAG)
    except UnscannableError:
        reply = _parse(body)
        reply_id, tensors = reply.id.encode(), list(reply.raw_output_contents)
        reply.ClearField("raw_output_contents")
        envelope = reply.SerializeToString()
    if tensors:
        layout = _layouts.for_size(len(envelope) + form.size)(envelope, form)
    else:
        layout = _Layout(envelope, form)
        tensors = [raw_from_typed(each.datatype, each.contents) for each in layout.typed]
    if len(tensors) != len(layout.outputs):
        raise UntranslatableError("the reply has not one raw tensor for each output")
    parts: list[Any] = [b'{"id":', orjson.dumps(reply_id.decode()), b","] if reply_id else [b"{"]
    parts.append(layout.json_start)
    binary: list[Any] = []
    binary_size = 0
    for index, output in enumerate(layout.outputs):
        raw = tensors[index]
        if output.width and len(raw) != output.count * output.width:
            raise output.shape_error()
        if index:
            parts.append(b",")
        parts.append(output.json_start)
        if output.binary:
            parts.append(b"%d}}" % len(raw))
            binary.append(raw)
            binary_size += len(raw)
        else:
            parts.append(_write_data(output, raw, recall))
            parts.append(b"}")
    parts.append(b"]}")
    written = b"".join(parts + binary)
    return written, len(written) - binary_size if binary else None


def _parse(message: bytes) -> Any:
    try:
        return inference.ModelInferResponse.FromString(message)
    except DecodeError:
        raise UntranslatableError("the reply is not a ModelInferResponse") from None


def parameters_of(owner: Any) -> dict[str, Any]:
    """Returns the parameters of a reply or a tensor as plain values, sorted by name."""
    values: dict[str, Any] = {}
    for name in sorted(owner.parameters):
        for _, value in owner.parameters[name].ListFields():
            values[name] = value
    return values


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _write_data(output: _Output, raw: bytes | memoryview, recall: Recall | None) -> bytes:
    """Writes a raw tensor as a flat JSON array."""
    if not output.width:
        return _write_strings(output, raw)
    if recall is None or output.count <= _FEW:
        return _write_numbers(output, raw)
    return recall(output.json_form, bytes(raw), partial(_write_numbers, output, raw))


def _write_numbers(output: _Output, raw: bytes | memoryview) -> bytes:
    """Writes a raw numeric tensor as a flat JSON array."""
    if output.unpack is not None:
        return _write_chunk(output, output.unpack(raw))
    numbers = np.frombuffer(raw, output.dtype)
    if output.count <= _CHUNK_ELEMENTS:
        return _write_chunk(output, _widened(output, numbers))
    chunks: list[bytes] = []
    for start in range(0, output.count, _CHUNK_ELEMENTS):
        chunk = _widened(output, numbers[start : start + _CHUNK_ELEMENTS])
        chunks.append(_write_chunk(output, chunk)[1:-1])
        time.sleep(0)  # compiled code never gives up the GIL unasked
    return b"[%b]" % b",".join(chunks)


def _widened(output: _Output, numbers: Any) -> Any:
    """Returns an aligned copy of the numbers, with floats as doubles, as servers write them."""
    if not output.floats:
        return numbers != 0 if output.datatype == "BOOL" else numbers.copy()
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return numbers.astype("d")


def _write_chunk(output: _Output, numbers: Any) -> bytes:
    """Writes numbers as a JSON array, with NaN and infinities spelt as the server would."""
    text: bytes = orjson.dumps(numbers, None, orjson.OPT_SERIALIZE_NUMPY)
    if output.triton and output.floats and _NULL_START in text:
        # orjson writes null for what is not finite, as other servers do.
        return _dumps(np.asarray(numbers).tolist())
    return text


def _write_strings(output: _Output, raw: bytes | memoryview) -> bytes:
    """Writes a raw BYTES tensor as a JSON array of strings."""
    data = bytes(raw)
    offsets = element_offsets(data, output.count)
    if offsets is None:
        raise output.shape_error()
    # Triton writes bytes that are not UTF-8 as they stand.
    errors = "surrogateescape" if output.triton else "strict"
    try:
        texts = [
            data[offsets[index] + 4 : offsets[index + 1]].decode("utf-8", errors)
            for index in range(output.count)
        ]
    except UnicodeDecodeError:
        raise UntranslatableError(
            f"{output.field} is not UTF-8, which JSON cannot hold; ask for binary_data"
        ) from None
    try:
        text: bytes = orjson.dumps(texts)
    except TypeError:
        text = json.dumps(texts, separators=(",", ":"), ensure_ascii=False).encode("utf-8", errors)
    return text
