"""Reads a ModelInfer request: which model it is for, and whether it may be cached at all."""

from dataclasses import dataclass

from google.protobuf.message import DecodeError

from infercache.protocol.bulk import is_cheap_to_parse, without_tensors
from infercache.protocol.scan import REQUEST_RAW_TAG, UnscannableError, scan
from infercache.telemetry.outcomes import Reason
from infercache_protos import inference

_SEQUENCE_PARAMETERS = ("sequence_id", "sequence_start", "sequence_end")
_PARSE_WHOLE_BYTES = 64 << 10
_RECENT_BYTES = 512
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
        "sequence",
        "shared_memory",
        "version",
    )

    def __init__(self, serialized: bytes) -> None:
        self.bypass: Reason | None = None
        if len(serialized) > _PARSE_WHOLE_BYTES and not is_cheap_to_parse(serialized):
            serialized, self.bypass = without_tensors(serialized), Reason.TOO_LARGE
        try:
            self.parsed = inference.ModelInferRequest.FromString(serialized)
        except DecodeError:
            self.parsed = inference.ModelInferRequest()
            self.bypass = Reason.INVALID_REQUEST
        self.model_name = self.parsed.model_name
        self.version = self.parsed.model_version
        self.sequence = _sequence_of(self.parsed)
        self.shared_memory = any(
            "shared_memory_region" in tensor.parameters
            for tensors in (self.parsed.inputs, self.parsed.outputs)
            for tensor in tensors
        )
        self.bypass = self.bypass or self._reason_to_bypass()
        self.of_one_row: Envelope | None = None
        self.digests: dict[bool, bytes] = {}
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


def _sequence_of(request: inference.ModelInferRequest) -> bytes | None:
    if not any(name in request.parameters for name in _SEQUENCE_PARAMETERS):
        return None
    sequence_id = request.parameters.get("sequence_id")
    return b"" if sequence_id is None else sequence_id.SerializeToString()


@dataclass(slots=True)
class Request:
    message: bytes
    envelope: Envelope
    id: bytes
    tensors: list[bytes | memoryview]
    bypass: Reason | None
    last_key: tuple[object, object, bytes] = (None, None, b"")
    """The key function's memo."""


class RequestReader:
    def __init__(self) -> None:
        self._memo: dict[bytes, tuple[Envelope, int]] = {}
        self._recent: dict[bytes, Request] = {}

    def read(self, message: bytes) -> Request:
        """Callers that send no `id` repeat a popular request byte for byte: a short one is kept."""
        if len(message) > _RECENT_BYTES:
            return self._read(message)
        request = self._recent.get(message)
        if request is None:
            if len(self._recent) >= _MEMO_ENTRIES:
                self._recent.clear()
            request = self._recent[message] = self._read(message)
        return request

    def _read(self, message: bytes) -> Request:
        try:
            serialized, request_id, tensors = scan(message, REQUEST_RAW_TAG)
        except UnscannableError as error:
            return _read_unscannable(message, error)
        known = self._memo.get(serialized) if len(serialized) <= _MEMO_ENVELOPE_BYTES else None
        envelope, raw_inputs = known or self._parse(serialized)
        if tensors and len(tensors) != raw_inputs:
            bypass = envelope.bypass or Reason.INVALID_REQUEST
            return Request(message, envelope, request_id, tensors, bypass)
        return Request(message, envelope, request_id, tensors, envelope.bypass)

    def _parse(self, serialized: bytes) -> tuple[Envelope, int]:
        """The envelope, and how many raw tensors go with it: none if any input is typed."""
        envelope = Envelope(serialized)
        inputs = envelope.parsed.inputs
        typed = any(
            tensor.HasField("contents") and tensor.contents.ListFields() for tensor in inputs
        )
        parsed = envelope, 0 if typed else len(inputs)
        if len(serialized) <= _MEMO_ENVELOPE_BYTES:
            if len(self._memo) >= _MEMO_ENTRIES:
                self._memo.clear()
            self._memo[serialized] = parsed
        return parsed


def _read_unscannable(message: bytes, error: UnscannableError) -> Request:
    """Such a request is forwarded, so all that matters is where to, and the reason."""
    # Parsing the rest could take many times its size, were it millions of tiny fields.
    envelope = Envelope(message if len(message) <= _PARSE_WHOLE_BYTES else error.envelope)
    fallback = Reason.UNKNOWN_FIELD if error.unknown_field else Reason.INVALID_REQUEST
    return Request(message, envelope, b"", [], envelope.bypass or fallback)
