"""Writes replies in the form that Triton gives them on ModelStreamInfer."""

from typing import Final

from infercache.protocol.kserve.response import with_id
from infercache.protocol.kserve.scan import delimited
from infercache.protocol.status import Metadata
from infercache_protos import inference

_ERROR_TAG: Final = 1 << 3 | 2
_REPLY_TAG: Final = 2 << 3 | 2
_IS_FINAL: Final[bytes] = inference.ModelInferResponse(
    parameters={"triton_final_response": inference.InferParameter(bool_param=True)}
).SerializeToString()


def streamed_reply(reply: bytes) -> bytes:
    """Wraps a ModelInfer reply, and marks it as the last one to its request."""
    return delimited(_REPLY_TAG, reply + _IS_FINAL)


def streamed_error(problem: str, request_id: bytes) -> bytes:
    """Makes the message with which one request is refused, while its stream goes on."""
    return delimited(_ERROR_TAG, problem.encode()) + delimited(_REPLY_TAG, with_id(b"", request_id))


def ends_at_an_error(metadata: Metadata) -> bool:
    """Whether the caller asks for an error as its stream's status, in place of a message."""
    return (b"triton_grpc_error", b"true") in metadata
