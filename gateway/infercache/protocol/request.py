"""Reads a ModelInfer request: which model it is for, and whether it may be cached at all."""

from dataclasses import dataclass
from functools import lru_cache

from google.protobuf.message import DecodeError

from infercache.protocol.bulk import MAX_PARTS, SMALL_BYTES, is_cheap_to_parse, without_tensors
from infercache.protocol.outcome import Reason
from infercache.protocol.scan import REQUEST_RAW_TAG, UnscannableError, scan
from infercache_protos import inference

_SEQUENCE_PARAMETERS = ("sequence_id", "sequence_start", "sequence_end")
_MEMO_ENTRIES = 1024
_MEMO_ENVELOPE_BYTES = 2048


class Envelope:
    """A request less its `id` and raw tensors. Callers repeat it, so it is parsed once."""

    __slots__ = (
        "bypass",
        "digests",
        "model_name",
        "of_one_row",
        "parsed",
        "raw_inputs",
        "sequence",
        "shared_memory",
        "version",
    )

    def __init__(self, serialized: bytes) -> None:
        self.bypass: Reason | None = None
        if not is_cheap_to_parse(serialized):
            serialized, self.bypass = without_tensors(serialized), Reason.TOO_LARGE
        try:
            self.parsed = inference.ModelInferRequest.FromString(serialized)
        except DecodeError:
            self.parsed = inference.ModelInferRequest()
            self.bypass = Reason.INVALID_REQUEST
        if len(self.parsed.inputs) + len(self.parsed.outputs) > MAX_PARTS:
            del self.parsed.inputs[:], self.parsed.outputs[:]
            self.bypass = Reason.TOO_LARGE
        self.model_name = self.parsed.model_name
        self.version = self.parsed.model_version
        self.sequence = _sequence_of(self.parsed)
        self.shared_memory = any(
            "shared_memory_region" in tensor.parameters
            for tensors in (self.parsed.inputs, self.parsed.outputs)
            for tensor in tensors
        )
        self.bypass = self.bypass or self._reason_to_bypass()
        inputs = self.parsed.inputs
        typed = any(each.HasField("contents") and each.contents.ListFields() for each in inputs)
        self.raw_inputs = 0 if typed else len(inputs)
        """How many raw tensors go with it."""
        self.of_one_row: Envelope | None = None
        self.digests: dict[str, bytes] = {}
        """The key function's memo."""

    def _reason_to_bypass(self) -> Reason | None:
        request = self.parsed
        if self.sequence is not None:
            return Reason.SEQUENCE
        if self.shared_memory:
            return Reason.SHARED_MEMORY
        size = request.ByteSize()
        request.DiscardUnknownFields()
        if request.ByteSize() != size:
            return Reason.UNKNOWN_FIELD
        if len({tensor.name for tensor in request.inputs}) != len(request.inputs):
            return Reason.INVALID_REQUEST
        return None


_known_envelope = lru_cache(_MEMO_ENTRIES)(Envelope)


def _sequence_of(request: inference.ModelInferRequest) -> bytes | None:
    if not any(name in request.parameters for name in _SEQUENCE_PARAMETERS):
        return None
    sequence_id = request.parameters.get("sequence_id")
    return b"" if sequence_id is None else sequence_id.SerializeToString()


@dataclass(slots=True)
class Request:
    """A ModelInfer request, split at its top-level fields."""

    message: bytes
    envelope: Envelope
    id: bytes
    tensors: list[bytes | memoryview]
    bypass: Reason | None
    tensor_digests: bytes = b""
    """The key function's memo."""

    def affinity(self, peer: str) -> bytes | None:
        """What ties it to one replica: its client's shared memory, or its sequence."""
        return peer.encode() if self.envelope.shared_memory else self.envelope.sequence


def read_request(message: bytes) -> Request:
    try:
        serialized, request_id, tensors = scan(message, REQUEST_RAW_TAG)
    except UnscannableError as error:
        return _read_unscannable(message, error)
    is_small = len(serialized) <= _MEMO_ENVELOPE_BYTES
    envelope = _known_envelope(serialized) if is_small else Envelope(serialized)
    if tensors and len(tensors) != envelope.raw_inputs:
        bypass = envelope.bypass or Reason.INVALID_REQUEST
        return Request(message, envelope, request_id, tensors, bypass)
    return Request(message, envelope, request_id, tensors, envelope.bypass)


def _read_unscannable(message: bytes, error: UnscannableError) -> Request:
    """Such a request is forwarded, so all that matters is where to, and the reason."""
    # Parsing the rest could take many times its size, were it millions of tiny fields.
    envelope = Envelope(message if len(message) <= SMALL_BYTES else error.envelope)
    fallback = Reason.UNKNOWN_FIELD if error.unknown_field else Reason.INVALID_REQUEST
    return Request(message, envelope, b"", [], envelope.bypass or fallback)
