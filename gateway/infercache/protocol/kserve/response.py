"""Checks a ModelInfer reply before it is stored, and gives it each caller's own `id`."""

from typing import Final

from google.protobuf.message import DecodeError

from infercache.protocol.kserve.bulk import MAX_PARTS, MAX_REPLY_BYTES, is_cheap_to_parse
from infercache.protocol.kserve.memo import Memo
from infercache.protocol.kserve.scan import (
    ID_TAG,
    REPLY_RAW_TAG,
    UnscannableError,
    delimited,
    scan,
    with_fields,
)
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    Datatype,
    element_count,
    raw_holds,
    too_many_strings,
)
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Metadata
from infercache_protos import inference

_ID_HEADERS: Final = [bytes((ID_TAG, length)) for length in range(0x80)]


def with_id(body: bytes, request_id: bytes) -> bytes:
    """Appends an id to a body that has none, as protobuf reads fields in any order."""
    if len(request_id) > 0x7F:
        return body + delimited(ID_TAG, request_id)
    return body + _ID_HEADERS[len(request_id)] + request_id if request_id else body


def with_parameters(body: bytes, parameters: Metadata) -> bytes:
    """Adds string parameters. Protobuf merges a message that is appended to another."""
    extra = inference.ModelInferResponse()
    for name, value in parameters:
        extra.parameters[name.decode()].string_param = value.decode()
    return body + extra.SerializeToString()


def inspect_reply(message: bytes, version: str | None) -> tuple[bytes | None, Reason | None]:
    """Returns a reply less its `id` (None if unreadable), and any reason not to store it.

    `version` is the one in the key, or None if the server has no versions.
    """
    try:
        envelope, reply_id, tensors = scan(message, REPLY_RAW_TAG)
        layout = _layouts.for_size(len(envelope))(envelope)
    except (UnscannableError, DecodeError):
        return None, Reason.UNKNOWN_FIELD
    if reply_id:
        message = with_fields(envelope, REPLY_RAW_TAG, tensors)
    if layout.fault:
        return message, layout.fault
    if version is not None and layout.version not in (version, ""):
        return message, Reason.OTHER_VERSION
    return message, None if layout.is_filled_by(tensors) else Reason.BAD_SHAPE


class _Layout:
    """What a reply's envelope declares. A model repeats it, so it is parsed once."""

    def __init__(self, envelope: bytes) -> None:
        is_cheap = is_cheap_to_parse(envelope, MAX_REPLY_BYTES)
        reply = inference.ModelInferResponse.FromString(envelope if is_cheap else b"")
        self.version: str = reply.model_version
        self.fault: Reason | None = None
        if not is_cheap or len(reply.outputs) > MAX_PARTS or too_many_strings(reply.outputs):
            self.fault = Reason.TOO_LARGE
        elif not reply.outputs:
            self.fault = Reason.NO_OUTPUTS
        self._outputs = [] if self.fault else list(reply.outputs)
        self._shapes = [
            (DATATYPES.get(output.datatype), element_count(output.shape))
            for output in self._outputs
        ]

    def is_filled_by(self, tensors: list[bytes | memoryview]) -> bool:
        """Whether the raw tensors, or with none the typed contents, fill the declared shapes."""
        if tensors and len(tensors) != len(self._shapes):
            return False
        for index, (datatype, count) in enumerate(self._shapes):
            if datatype is None or count is None:
                return False
            if tensors and not raw_holds(datatype, tensors[index], count):
                return False
            if not tensors and not _typed_holds(datatype, self._outputs[index].contents, count):
                return False
        return True


_layouts: Final = Memo(_Layout)


def _typed_holds(datatype: Datatype, contents: inference.InferTensorContents, count: int) -> bool:
    """Whether typed contents are exactly `count` elements of this datatype."""
    elements = getattr(contents, datatype.contents)
    if datatype.width and datatype.contents == "bytes_contents":
        return sum(map(len, elements)) == count * datatype.width
    return len(elements) == count
