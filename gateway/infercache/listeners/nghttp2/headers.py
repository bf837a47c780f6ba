"""The header blocks that open and close a gRPC reply."""

from urllib.parse import quote

from infercache.wire.framing import ACCEPTED_ENCODINGS
from infercache.wire.status import Metadata, Reply

RESPONSE: Metadata = (
    (b":status", b"200"),
    (b"content-type", b"application/grpc"),
    (b"grpc-accept-encoding", ACCEPTED_ENCODINGS),
)
NOT_GRPC: Metadata = ((b":status", b"415"),)
STATUS_OK: Metadata = ((b"grpc-status", b"0"),)

_UNESCAPED = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) != "%")


def trailers_of(reply: Reply) -> Metadata:
    status: Metadata = ((b"grpc-status", b"%d" % reply.code),)
    if reply.message:
        text = quote(reply.message, safe=_UNESCAPED, errors="replace")
        if text != text.strip():  # HTTP/2 forbids a value that starts or ends with a space
            text = text.replace(" ", "%20")
        status += ((b"grpc-message", text.encode()),)
    return status + reply.trailers
