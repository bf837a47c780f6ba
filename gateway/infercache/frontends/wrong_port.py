"""What a REST client is told when it calls one of the gateway's other ports."""

import json
import re
from typing import Final

from infercache.telemetry.logs import log

_HTTP_1: Final = re.compile(rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) ")


def is_http_1(first_bytes: bytes) -> bool:
    """Whether a connection's first bytes start an HTTP/1 request."""
    return _HTTP_1.match(first_bytes) is not None


def advice(purpose: str) -> bytes:
    """Returns the JSON error that names the right port, and logs it for the operator."""
    problem = f"this port is for {purpose}; send REST requests to the address of --rest-listen"
    log.warning("a REST request came to the wrong port", problem=problem)
    return json.dumps({"error": f"infercache: {problem}"}).encode() + b"\n"


def answer_on_grpc_port() -> bytes:
    """Returns the whole HTTP/1.1 response for a REST request on the gRPC port."""
    body = advice("gRPC")
    head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close" % len(body)
    return b"HTTP/1.1 400 Bad Request\r\n%b\r\n\r\n%b" % (head, body)
