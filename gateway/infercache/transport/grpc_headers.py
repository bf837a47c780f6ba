"""How gRPC writes a call's method, deadline and status in HTTP/2 headers, and reads them back."""

import math
from typing import Final
from urllib.parse import quote, unquote_to_bytes

from mypy_extensions import i64

from infercache.protocol.status import Code, Metadata, Reply, failure
from infercache.transport.framing import ACCEPTED_ENCODINGS
from infercache.transport.labels import labels_of, without_labels
from infercache.transport.metadata import end_to_end

_CONTENT_TYPE: Final = b"content-type", b"application/grpc"
_GRPC: Final[Metadata] = (_CONTENT_TYPE, (b"grpc-accept-encoding", ACCEPTED_ENCODINGS))
_POST: Final[Metadata] = ((b":method", b"POST"),)
RESPONSE: Final[Metadata] = ((b":status", b"200"), *_GRPC)
PLAIN_RESPONSE: Final[Metadata] = ((b":status", b"200"), _CONTENT_TYPE)
"""For a call that was not compressed, whose client has no use for a list of encodings."""
NOT_GRPC: Final[Metadata] = ((b":status", b"415"),)
STATUS_OK: Final[Metadata] = ((b"grpc-status", b"0"),)

_UNESCAPED: Final = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")
_CODES: Final = {b"%d" % code: code for code in Code}
_CODES_BY_HTTP_STATUS: Final = {
    b"400": Code.INTERNAL,
    b"401": Code.UNAUTHENTICATED,
    b"403": Code.PERMISSION_DENIED,
    b"404": Code.UNIMPLEMENTED,
    **dict.fromkeys((b"429", b"502", b"503", b"504"), Code.UNAVAILABLE),
}
_UNIT_SECONDS: Final = dict(zip(b"HMSmun", (3600.0, 60.0, 1.0, 1e-3, 1e-6, 1e-9), strict=True))
_TIMEOUT_UNITS: Final = [(b"u", 1e6), (b"m", 1e3), (b"S", 1.0)]
_ZERO: Final = 0x30
_MAX_TIMEOUT_DIGITS: Final = 99_999_999


def method_headers(origin: Metadata, path: str) -> Metadata:
    """Returns the headers that start every call of a method.

    `origin` is the scheme and the authority.
    """
    return (*_POST, *origin, (b":path", path.encode("latin-1")), (b"te", b"trailers"), *_GRPC)


def request_headers(of_method: Metadata, metadata: Metadata, timeout: float | None) -> Metadata:
    """Returns one call's headers: those of its method, its metadata and its timeout."""
    headers = of_method + end_to_end(metadata) if metadata else of_method
    if timeout is not None:
        headers += ((b"grpc-timeout", encode_timeout(timeout)),)
    return headers


def encode_timeout(seconds: float) -> bytes:
    """Formats a `grpc-timeout` value, in the finest unit that fits gRPC's eight digits."""
    for unit, per_second in _TIMEOUT_UNITS:
        if (count := math.ceil(seconds * per_second)) <= _MAX_TIMEOUT_DIGITS:
            return str(max(count, 1)).encode() + unit
    return b"%dH" % min(math.ceil(seconds / 3600), _MAX_TIMEOUT_DIGITS)


def decode_timeout(value: bytes) -> float | None:
    """Reads a `grpc-timeout` value as seconds. Returns None if it is malformed."""
    digits: i64 = len(value) - 1
    count: i64 = 0
    if not 0 < digits <= 8:
        return None
    for place in range(digits):
        digit: i64 = value[place] - _ZERO
        if not 0 <= digit <= 9:
            return None
        count = 10 * count + digit
    unit = _UNIT_SECONDS.get(value[digits])
    return None if unit is None else float(count) * unit


def trailers_of(reply: Reply) -> Metadata:
    """Returns the trailers that end a call: its status, its metadata and the cache's labels."""
    status = STATUS_OK if reply.code is Code.OK else ((b"grpc-status", b"%d" % reply.code),)
    if reply.message:
        text = quote(reply.message, safe=_UNESCAPED, errors="replace")
        if text != text.strip():  # HTTP/2 forbids a value that starts or ends with a space
            text = text.replace(" ", "%20")
        status += ((b"grpc-message", text.encode()),)
    return status + reply.trailers + labels_of(reply)


def reply_from(trailers: Metadata) -> Reply:
    """Reads the status from the headers that end a stream, which may be a proxy's HTTP error."""
    if trailers == STATUS_OK:
        return Reply()
    named = dict(trailers)
    if (status := named.get(b"grpc-status")) is None:
        http_status = named.get(b":status", b"200")
        problem = f"the upstream sent no gRPC status, with HTTP status {http_status.decode()}"
        return failure(_CODES_BY_HTTP_STATUS.get(http_status, Code.UNKNOWN), problem)
    text = named.get(b"grpc-message")
    message = unquote_to_bytes(text).decode(errors="replace") if text else ""
    reply = Reply(b"", end_to_end(trailers), (), _CODES.get(status, Code.UNKNOWN), message)
    return without_labels(reply) if reply.trailers else reply
