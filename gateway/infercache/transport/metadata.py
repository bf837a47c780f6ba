"""Which of a gRPC call's headers travel on through the gateway."""

from typing import Final

from infercache.protocol.status import Metadata

_ONE_HOP: Final = frozenset(
    b":method :scheme :authority :path :status host content-type content-length te "
    b"grpc-timeout grpc-encoding grpc-accept-encoding grpc-status grpc-message".split()
)


def end_to_end(metadata: Metadata) -> Metadata:
    """Drops the headers that belong to one hop: HTTP/2's own, and gRPC's own."""
    return tuple([header for header in metadata if header[0] not in _ONE_HOP])


def header_as_sent(name: str, value: str) -> tuple[bytes, bytes]:
    """Encodes a header as gRPC clients do: its name in lower case, and base64 unpadded."""
    name = name.lower()
    return name.encode(), (value.rstrip("=") if name.endswith("-bin") else value).encode()
