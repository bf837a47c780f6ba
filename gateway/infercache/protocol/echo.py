"""Finds a reply that quotes something of its call which the key leaves out, such as a request id.

Such a reply is right for its own caller alone, and would show that caller's id to every other.
"""

import re
import zlib
from collections.abc import Iterable
from typing import Final

from infercache.protocol.call import Call
from infercache.protocol.headers import PER_CALL, is_keyed
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.status import Metadata

TELLING_BYTES: Final = 8
"""A shorter value, such as `1` or `https`, would be found in many a reply by chance."""
_TRACE_ID: Final = re.compile(rb"[0-9a-fA-F]{16,}")
_ID_FIELD: Final = re.compile(rb'[iI][dD]"\s*:\s*"?([^",}\s]+)')
_GZIP_OR_ZLIB: Final = 32 + zlib.MAX_WBITS
_MOST_INFLATED: Final = 16 << 20
_NOT_OF_THE_CALLER: Final = (b"cache-control", b"content-type")


def unkeyed_values(metadata: Metadata) -> list[bytes]:
    """The values of the headers that differ from call to call, and the trace ids inside them."""
    values: list[bytes] = []
    for name, value in metadata:
        if value and not is_keyed(name) and name not in _NOT_OF_THE_CALLER:
            values.append(value)
            values += _TRACE_ID.findall(value)[:2] if b"trace" in name else []
    return values


def quotes_the_call(body: bytes, call: Call, request: InferRequest) -> bool:
    """Whether a reply holds the call's `id` or a per-call header, other than from its inputs."""
    values = unkeyed_values(call.metadata) if call.metadata else []
    values.append(request.id)
    for value in values:
        if len(value) >= TELLING_BYTES and value in body and not _is_an_input(value, request):
            return True
    return False


def _is_an_input(value: bytes, request: InferRequest) -> bool:
    return request.message.count(value) > request.id.count(value)


def request_id_in(headers: Iterable[tuple[bytes, bytes]]) -> str:
    """The X-Request-Id, from which vLLM makes its reply's `id`; empty if there is none."""
    for name, value in headers:
        if name.lower() == b"x-request-id":
            return value.strip().decode("latin-1")
    return ""


def may_quote(body: bytes, encoding: bytes, metadata: Metadata) -> bool:
    """As `quotes_the_call`, for what that cannot see in a route's response.

    That is a short id in a JSON field whose name ends in `id`, and anything in a compressed body.
    """
    ids = [value for name, value in metadata if name.endswith(b"id") and not is_keyed(name)]
    if encoding not in (b"", b"identity"):
        values = unkeyed_values(tuple([each for each in metadata if each[0] in PER_CALL]))
        if not values:
            return False
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            body = inflater.decompress(body, _MOST_INFLATED)
        except zlib.error:
            return True
        if not inflater.eof or any(len(v) >= TELLING_BYTES and v in body for v in values):
            return True
    short = [value for value in ids if 0 < len(value) < TELLING_BYTES and value in body]
    fields: list[bytes] = _ID_FIELD.findall(body) if short else []
    return any(
        field.endswith(value) or field.startswith(value) for field in fields for value in short
    )
