"""Reads a ModelInfer request: which model it is for, and whether it may be cached at all."""

from typing import Final

from google.protobuf.message import DecodeError

from infercache.protocol.digest import Hash
from infercache.protocol.kserve.bulk import (
    MAX_PARTS,
    SMALL_BYTES,
    is_cheap_to_parse,
    without_tensors,
)
from infercache.protocol.kserve.columns import Cutter
from infercache.protocol.kserve.memo import Memo
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, UnscannableError, scan
from infercache.protocol.kserve.typed import cut_contents
from infercache.protocol.outcome import Reason
from infercache.protocol.request import Request
from infercache_protos import inference

_SEQUENCE_PARAMETERS: Final = ("sequence_id", "sequence_start", "sequence_end")
_TYPED_MARK: Final = b"typed"
"""Follows the digests of typed contents, which raw tensors of the same bytes must not share."""


class Envelope:
    """A request less its `id` and raw tensors. Callers repeat it, so it is parsed once."""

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
        self.model_name: str = self.parsed.model_name
        self.version: str = self.parsed.model_version
        self.sequence = _sequence_of(self.parsed)
        self.shared_memory = any(
            "shared_memory_region" in tensor.parameters
            for tensors in (self.parsed.inputs, self.parsed.outputs)
            for tensor in tensors
        )
        self.bypass = self.bypass or self._reason_to_bypass()
        inputs = self.parsed.inputs
        self.is_typed = any(
            each.HasField("contents") and each.contents.ListFields() for each in inputs
        )
        self.raw_inputs = 0 if self.is_typed else len(inputs)
        """How many raw tensors go with it."""
        shape = list(inputs[0].shape[:2]) if inputs else []
        is_batch = len(shape) > 1 or (len(shape) == 1 and inputs[0].datatype == "BYTES")
        self.first_dimension: int = shape[0] if shape else 0
        self.rows = self.first_dimension if is_batch else 0
        """How many it seems to have. A plain vector has none."""
        self.of_one_row: Envelope | None = None
        """A memo of `Batch`, as is `cutter`."""
        self.cutter: Cutter | None = None
        self.digests: dict[str, bytes] = {}
        """The key function's memo."""

    def _reason_to_bypass(self) -> Reason | None:
        """Says why no request with this envelope may be cached, or returns None."""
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


_envelopes: Final = Memo(Envelope)


def _sequence_of(request: inference.ModelInferRequest) -> bytes | None:
    """Returns the request's `sequence_id`, serialised, or None if it is not in a sequence."""
    if not any(name in request.parameters for name in _SEQUENCE_PARAMETERS):
        return None
    sequence_id = request.parameters.get("sequence_id")
    return b"" if sequence_id is None else sequence_id.SerializeToString()


class InferRequest(Request):
    """A ModelInfer request, split at its top-level fields."""

    def __init__(
        self,
        message: bytes,
        envelope: Envelope,
        request_id: bytes,
        tensors: list[bytes | memoryview],
        bypass: Reason | None,
    ) -> None:
        super().__init__(envelope.model_name, envelope.version, request_id, len(message), bypass)
        self.rows = envelope.rows
        self.declared = envelope
        """The envelope with any typed contents emptied, which is all that a hit needs."""
        self._message = message
        self._tensors = tensors
        self.tensor_digests = b""
        self.hashed_with: Hash | None = None
        """The key function's memo: the digests of its tensors, and the hash that made them."""

    @property
    def envelope(self) -> Envelope:
        """The whole envelope, with any typed contents."""
        return self.declared

    @property
    def message(self) -> bytes:
        return self._message

    @property
    def tensors(self) -> list[bytes | memoryview]:
        return self._tensors

    def hash_tensors(self, hash_bytes: Hash) -> bytes:
        """Returns the digests of the raw tensors, joined."""
        digests = b""
        for tensor in self._tensors:
            digests = digests + hash_bytes(tensor)
        return digests

    def has_input(self, text: bytes) -> bool:
        return self.message.count(text) > self.id.count(text)

    def affinity(self, peer: str) -> bytes | None:
        """Returns what ties the request to one replica: its client's memory, or its sequence."""
        return peer.encode() if self.declared.shared_memory else self.declared.sequence


def tensors_in(request: Request) -> InferRequest:
    """Narrows a request's type to InferRequest, where its API is known to have tensors."""
    assert isinstance(request, InferRequest)
    return request


class _Typed(InferRequest):
    """A request with typed contents, which are keyed by their bytes. A hit never parses them."""

    def __init__(
        self,
        message: bytes,
        declared: Envelope,
        request_id: bytes,
        contents: list[bytes | memoryview],
        whole: Envelope | None,
    ) -> None:
        super().__init__(message, declared, request_id, [], None)
        self._contents = contents
        self._whole = whole

    @property
    def envelope(self) -> Envelope:
        if self._whole is None:
            self._whole = Envelope(scan(self._message, REQUEST_RAW_TAG)[0])
        return self._whole

    def hash_tensors(self, hash_bytes: Hash) -> bytes:
        return b"".join([hash_bytes(each) for each in self._contents]) + _TYPED_MARK


class _Unjoined(InferRequest):
    """A large request, still in the pieces that it came in. A hit never joins them."""

    def __init__(
        self, emptied: InferRequest, pieces: list[bytes], scanned: IncrementalScan
    ) -> None:
        super().__init__(b"", emptied.envelope, emptied.id, [], None)
        self.size = scanned.size
        self._pieces = pieces
        self._scanned = scanned

    @property
    def message(self) -> bytes:
        self._join()
        return self._message

    @property
    def tensors(self) -> list[bytes | memoryview]:
        self._join()
        return self._tensors

    def hash_tensors(self, hash_bytes: Hash) -> bytes:
        if hash_bytes is self._scanned.hash:
            return self._scanned.digests
        self._join()
        return super().hash_tensors(hash_bytes)

    def _join(self) -> None:
        """Joins the pieces and finds the tensors, unless that has been done."""
        if self._pieces:
            self._message = b"".join(self._pieces)
            self._tensors = scan(self._message, REQUEST_RAW_TAG)[2]
            self._pieces.clear()


def read_pieces(pieces: list[bytes], scanned: IncrementalScan) -> InferRequest:
    """Reads a request that came in pieces, without joining them if their scan is complete.

    The request takes the list over, and may empty it.
    """
    if scanned.is_whole and not (emptied := read_request(scanned.message)).bypass:
        return _Unjoined(emptied, pieces, scanned) if emptied.tensors else emptied
    return read_request(b"".join(pieces))


def read_request(message: bytes) -> InferRequest:
    """Splits a serialised request into envelope, `id` and tensors.

    It never raises: a request that must not be cached has `bypass` set.
    """
    if (cut := cut_contents(message)) is not None:
        emptied = _read_whole(cut[0])
        if emptied.bypass is None and not emptied.tensors:
            return _Typed(message, emptied.declared, emptied.id, cut[1], None)
    request = _read_whole(message)
    return _respelt(request) if request.bypass is None and request.declared.is_typed else request


def _respelt(request: InferRequest) -> InferRequest:
    """Has protobuf write typed contents that `cut_contents` left, so that they are keyed alike."""
    emptied = inference.ModelInferRequest()
    emptied.CopyFrom(request.envelope.parsed)
    contents: list[bytes | memoryview] = []
    for tensor in emptied.inputs:
        contents.append(tensor.contents.SerializeToString())
        if contents[-1]:
            tensor.contents.Clear()
    serialized = emptied.SerializeToString(deterministic=True)
    declared = _envelopes.for_size(len(serialized))(serialized)
    return _Typed(request.message, declared, request.id, contents, request.envelope)


def _read_whole(message: bytes) -> InferRequest:
    """Reads a request, and leaves any typed contents in its envelope."""
    try:
        serialized, request_id, tensors = scan(message, REQUEST_RAW_TAG)
    except UnscannableError as error:
        return _read_unscannable(message, error)
    envelope = _envelopes.for_size(len(serialized))(serialized)
    if tensors and len(tensors) != envelope.raw_inputs:
        bypass = envelope.bypass or Reason.INVALID_REQUEST
        return InferRequest(message, envelope, request_id, tensors, bypass)
    return InferRequest(message, envelope, request_id, tensors, envelope.bypass)


def _read_unscannable(message: bytes, error: UnscannableError) -> InferRequest:
    """Reads a malformed or unusual request just enough to forward it, and to say why."""
    # Parsing the rest could take many times its size, were it millions of tiny fields.
    envelope = Envelope(message if len(message) <= SMALL_BYTES else error.envelope)
    fallback = Reason.UNKNOWN_FIELD if error.unknown_field else Reason.INVALID_REQUEST
    return InferRequest(message, envelope, b"", [], envelope.bypass or fallback)
