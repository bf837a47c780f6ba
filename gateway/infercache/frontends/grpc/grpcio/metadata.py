"""Converts a call's metadata between grpcio's form and HTTP/2's."""

import base64
import binascii
import re
from collections.abc import Iterable
from urllib.parse import unquote

from infercache.protocol.status import Code, Metadata, RpcError, failure
from infercache.telemetry.logs import log
from infercache.transport.grpc_headers import encode_timeout
from infercache.transport.metadata import end_to_end

GrpcMetadata = tuple[tuple[str, str | bytes], ...]

_NAME = re.compile(rb"[0-9a-z_.-]+")
_TEXT_VALUE = re.compile(rb"[ -~]*")


def request_headers(
    path: str, metadata: Iterable[tuple[str, str | bytes]], time_left: float | None
) -> Metadata:
    """Rebuilds the headers that the client sent, including those that grpcio has taken out."""
    headers = [(b":path", path.encode()), (b"content-type", b"application/grpc")]
    for name, value in metadata:
        if isinstance(value, bytes):
            headers.append((name.encode(), base64.b64encode(value).rstrip(b"=")))
        elif value.isascii():
            headers.append((name.encode(), value.encode()))
        else:
            # grpcio has guessed its encoding, so two credentials could now read as one.
            problem = f"header {name!r} is not ASCII; send it under a name ending in -bin"
            raise RpcError(failure(Code.INVALID_ARGUMENT, problem))
    if time_left is not None:
        headers.append((b"grpc-timeout", encode_timeout(time_left)))
    return tuple(headers)


def to_grpcio(metadata: Metadata) -> GrpcMetadata:
    """Converts reply headers for grpcio. Those that gRPC forbids are left out, to save the call."""
    converted: list[tuple[str, str | bytes]] = []
    for name, value in end_to_end(metadata):
        values = _values(name, value)
        if not values:
            log.warning("left out a reply header that gRPC does not allow", header=repr(name[:100]))
        converted += [(name.decode(), each) for each in values]
    return tuple(converted)


def host_of(peer: str) -> str:
    """Returns the IP address in a grpcio peer: `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


def _values(name: bytes, value: bytes) -> list[str | bytes]:
    """Returns a header's values as grpcio takes them, or none if gRPC forbids the header."""
    if not _NAME.fullmatch(name):
        return []
    if not name.endswith(b"-bin"):
        return [value.decode()] if _TEXT_VALUE.fullmatch(value) else []
    parts = [part.strip().rstrip(b"=") for part in value.split(b",")]
    try:
        return [base64.b64decode(part + b"=" * (-len(part) % 4), validate=True) for part in parts]
    except binascii.Error:
        return []
