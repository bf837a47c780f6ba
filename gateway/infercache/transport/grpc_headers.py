"""How gRPC writes a call's method, deadline and status in HTTP/2 headers, and reads them back."""

import math
from urllib.parse import quote, unquote_to_bytes

from infercache.protocol.status import Code, Metadata, Reply, failure
from infercache.transport.framing import ACCEPTED_ENCODINGS
from infercache.transport.labels import labels_of, without_labels
from infercache.transport.metadata import end_to_end

_CONTENT_TYPE = b"content-type", b"application/grpc"
_GRPC: Metadata = (_CONTENT_TYPE, (b"grpc-accept-encoding", ACCEPTED_ENCODINGS))
RESPONSE: Metadata = ((b":status", b"200"), *_GRPC)
PLAIN_RESPONSE: Metadata = ((b":status", b"200"), _CONTENT_TYPE)
"""For a call that was not compressed, whose client has no use for a list of encodings."""
NOT_GRPC: Metadata = ((b":status", b"415"),)
STATUS_OK: Metadata = ((b"grpc-status", b"0"),)

_UNESCAPED = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")
_CODES = {b"%d" % code: code for code in Code}
_CODES_BY_HTTP_STATUS = {
    b"400": Code.INTERNAL,
    b"401": Code.UNAUTHENTICATED,
    b"403": Code.PERMISSION_DENIED,
    b"404": Code.UNIMPLEMENTED,
    **dict.fromkeys((b"429", b"502", b"503", b"504"), Code.UNAVAILABLE),
}
_UNIT_SECONDS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_MAX_TIMEOUT_DIGITS = 99_999_999


def request_headers(
    origin: Metadata, path: str, metadata: Metadata, timeout: float | None
) -> Metadata:
    """The headers that open a call. `origin` is the scheme and the authority."""
    headers = (
        (b":method", b"POST"),
        *origin,
        (b":path", path.encode("latin-1")),
        (b"te", b"trailers"),
        *_GRPC,
        *end_to_end(metadata),
    )
    return headers if timeout is None else (*headers, (b"grpc-timeout", encode_timeout(timeout)))


def encode_timeout(seconds: float) -> bytes:
    for unit, per_second in ((b"u", 1e6), (b"m", 1e3), (b"S", 1.0)):
        if (count := math.ceil(seconds * per_second)) <= _MAX_TIMEOUT_DIGITS:
            return b"%d%b" % (max(count, 1), unit)
    return b"%dH" % min(math.ceil(seconds / 3600), _MAX_TIMEOUT_DIGITS)


def decode_timeout(value: bytes) -> float | None:
    """Seconds; None if it is malformed."""
    count, unit = value[:-1], _UNIT_SECONDS.get(value[-1:])
    return int(count) * unit if unit and len(count) <= 8 and count.isdigit() else None


def trailers_of(reply: Reply) -> Metadata:
    status: Metadata = ((b"grpc-status", b"%d" % reply.code),)
    if reply.message:
        text = quote(reply.message, safe=_UNESCAPED, errors="replace")
        if text != text.strip():  # HTTP/2 forbids a value that starts or ends with a space
            text = text.replace(" ", "%20")
        status += ((b"grpc-message", text.encode()),)
    return status + reply.trailers + labels_of(reply)


def reply_from(trailers: Metadata) -> Reply:
    """The status in the block that ends a stream, which may be a proxy's plain HTTP error."""
    named = dict(trailers)
    if (status := named.get(b"grpc-status")) is None:
        http_status = named.get(b":status", b"200")
        problem = f"the upstream sent no gRPC status, with HTTP status {http_status.decode()}"
        return failure(_CODES_BY_HTTP_STATUS.get(http_status, Code.UNKNOWN), problem)
    text = named.get(b"grpc-message")
    message = unquote_to_bytes(text).decode(errors="replace") if text else ""
    reply = Reply(b"", end_to_end(trailers), (), _CODES.get(status, Code.UNKNOWN), message)
    return without_labels(reply) if reply.trailers else reply
