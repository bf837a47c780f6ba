"""The replies that a route's responses are stored as."""

from typing import Final

from infercache.protocol.kserve.scan import REPLY_RAW_TAG, scan, with_fields
from infercache.protocol.status import Code
from infercache_protos import inference

WHOLE: Final = ("http.head", "http.body")
"""The outputs of an opaque response: its header lines, and its body as the server encoded it."""
BY_INPUT: Final = ("http.item", "http.rest")
"""The outputs of embeddings, in JSON: each input's item, and all else with its share of `usage`."""

_DESCRIBING: Final = frozenset(
    b"""
    cache-control digest etag inference-header-content-length last-modified repr-digest vary
    x-content-type-options
    """.split()
)
_CODES: Final = {
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    408: Code.DEADLINE_EXCEEDED,
    429: Code.RESOURCE_EXHAUSTED,
    501: Code.UNIMPLEMENTED,
}


def code_of(status: int) -> Code:
    """Tells an outage, through which a stale answer may be served, from a refusal."""
    if status in _CODES:
        return _CODES[status]
    if status >= 400:
        return Code.UNAVAILABLE if status >= 500 else Code.INVALID_ARGUMENT
    return Code.FAILED_PRECONDITION if status >= 300 else Code.OK


def describes_the_body(name: bytes) -> bool:
    """As opposed to the call that got it, or the server that gave it. `name` is in lower case."""
    is_of_a_kind = name.startswith((b"content-", b"access-control-"))
    return name in _DESCRIBING or (is_of_a_kind and name != b"content-length")


def whole_reply(head: bytes, body: bytes) -> bytes:
    reply = inference.ModelInferResponse()
    for name, data in zip(WHOLE, (head, body), strict=True):
        reply.outputs.add(name=name, datatype="UINT8", shape=[len(data)])
    return with_fields(reply.SerializeToString(), REPLY_RAW_TAG, [head, body])


def head_and_body(reply: bytes) -> tuple[bytes, bytes]:
    tensors = scan(reply, REPLY_RAW_TAG)[2]
    return b"" + tensors[0], b"" + tensors[1]  # quicker than `bytes()`
