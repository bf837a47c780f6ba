"""Writes a failed call as REST clients expect it: an HTTP status, and `{"error": ...}`."""

import json
from typing import Final

from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.status import Code, Reply

_STATUSES: Final = {
    Code.CANCELLED: 499,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}
"""gRPC's usual mapping. Any other code is 500."""
_TRITON_STATUSES: Final = _STATUSES | {
    Code.CANCELLED: 400,
    Code.UNKNOWN: 400,
    Code.ALREADY_EXISTS: 400,
}


def write_error(code: Code, message: str, dialect: Dialect) -> tuple[int, bytes]:
    """Returns the HTTP status and body for a gRPC status that is not OK."""
    if Reply(code=code, message=message).is_restricted:
        return 403, error_body(message)
    statuses = _TRITON_STATUSES if dialect is Dialect.TRITON else _STATUSES
    return statuses.get(code, 500), error_body(message)


def error_body(message: str) -> bytes:
    return json.dumps({"error": message}, separators=(",", ":")).encode()
