"""Checks a ModelInfer reply before it is stored, and gives it each caller's own `id`."""

from google.protobuf.message import DecodeError

from infercache.protocol.bulk import MAX_PARTS, MAX_REPLY_BYTES, is_cheap_to_parse
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.scan import (
    ID_TAG,
    REPLY_RAW_TAG,
    UnscannableError,
    delimited,
    scan,
    with_fields,
)
from infercache.protocol.status import Metadata, Reply
from infercache.protocol.tensors import DATATYPES, element_count, raw_holds, too_many_strings
from infercache_protos import inference

_ID_HEADERS = [bytes((ID_TAG, length)) for length in range(0x80)]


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


def storable(
    reply: Reply, version: str | None, *, by_rows: bool
) -> tuple[bytes | None, Reason | None]:
    """`inspect_reply`, for a reply that may also be an error or another request's answer."""
    if reply.code:
        return None, Reason.ERROR
    if isinstance(reply, Outcome) and not reply.is_exact(by_rows):
        return None, Reason.INEXACT
    return inspect_reply(reply.body, version)


def inspect_reply(message: bytes, version: str | None) -> tuple[bytes | None, Reason | None]:
    """The reply less its `id` (None if it cannot be read), and why it must not be stored.

    `version` is the one in the key, or None if the server has no versions.
    """
    try:
        envelope, reply_id, tensors = scan(message, REPLY_RAW_TAG)
        is_cheap = is_cheap_to_parse(envelope, MAX_REPLY_BYTES)
        reply = inference.ModelInferResponse.FromString(envelope if is_cheap else b"")
    except (UnscannableError, DecodeError):
        return None, Reason.UNKNOWN_FIELD
    if reply_id:
        message = with_fields(envelope, REPLY_RAW_TAG, tensors)
    if not is_cheap or len(reply.outputs) > MAX_PARTS or too_many_strings(reply.outputs):
        return message, Reason.TOO_LARGE
    if not reply.outputs:
        return message, Reason.NO_OUTPUTS
    if version is not None and reply.model_version not in (version, ""):
        return message, Reason.OTHER_VERSION
    if tensors and len(tensors) != len(reply.outputs):
        return message, Reason.BAD_SHAPE
    for index, output in enumerate(reply.outputs):
        if not _fills_its_shape(output, tensors[index] if tensors else None):
            return message, Reason.BAD_SHAPE
    return message, None


def _fills_its_shape(
    output: inference.ModelInferResponse.InferOutputTensor, raw: bytes | memoryview | None
) -> bool:
    datatype = DATATYPES.get(output.datatype)
    count = element_count(output.shape)
    if datatype is None or count is None:
        return False
    if raw is not None:
        return raw_holds(datatype, raw, count)
    elements = getattr(output.contents, datatype.contents)
    if datatype.width and datatype.contents == "bytes_contents":
        return sum(map(len, elements)) == count * datatype.width
    return len(elements) == count
