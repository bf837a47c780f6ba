"""Converts metadata between HTTP/2's form and grpcio's, leaving out what belongs to one hop."""

import base64
import binascii
import re
from collections.abc import Iterable

from infercache.wire.status import Code, Metadata, RpcError, failure

GrpcMetadata = tuple[tuple[str, str | bytes], ...]

_ONE_HOP = frozenset(
    b"content-type content-length te host user-agent grpc-timeout grpc-encoding "
    b"grpc-accept-encoding grpc-status grpc-message".split()
)
_NAME = re.compile(rb"[0-9a-z_.-]+")
_TEXT_VALUE = re.compile(rb"[ -~]*")


def to_grpcio(metadata: Metadata) -> GrpcMetadata:
    """Raises RpcError for a header that gRPC cannot carry: dropping it could change the answer."""
    converted: list[tuple[str, str | bytes]] = []
    for name, value in metadata:
        if name in _ONE_HOP or name.startswith(b":"):
            continue
        if not _NAME.fullmatch(name):
            raise _unfit(name, "has a name that gRPC does not allow")
        if name.endswith(b"-bin"):
            converted += [(name.decode(), _decode(name, part)) for part in value.split(b",")]
        elif _TEXT_VALUE.fullmatch(value):
            converted.append((name.decode(), value.decode()))
        else:
            raise _unfit(name, "is not printable ASCII; send it under a name ending in -bin")
    return tuple(converted)


def from_grpcio(metadata: Iterable[tuple[str, str | bytes]] | None) -> Metadata:
    converted = ((name.encode(), _encode(name, value)) for name, value in metadata or ())
    return tuple(header for header in converted if header[0] not in _ONE_HOP)


def _encode(name: str, value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return base64.b64encode(data).rstrip(b"=") if name.endswith("-bin") else data


def _decode(name: bytes, value: bytes) -> bytes:
    unpadded = value.strip().rstrip(b"=")
    try:
        return base64.b64decode(unpadded + b"=" * (-len(unpadded) % 4), validate=True)
    except binascii.Error:
        raise _unfit(name, "is not base64") from None


def _unfit(name: bytes, problem: str) -> RpcError:
    return RpcError(failure(Code.INVALID_ARGUMENT, f"header {name.decode('latin-1')!r} {problem}"))
