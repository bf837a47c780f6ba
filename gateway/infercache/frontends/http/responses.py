"""Responses as HTTP/1.1 writes them, and the gateway's own errors as responses."""

import json
from functools import lru_cache
from http import HTTPStatus
from typing import Final

from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.kserve.rest.errors import error_body, write_error
from infercache.protocol.status import Code, Metadata, Reply, RpcError, failure
from infercache.telemetry.logs import log
from infercache.transport.http_headers import Headers, lines_of
from infercache.transport.labels import labels_of

JSON: Final = b"content-type: application/json\r\n"
_PHRASES: Final = {status.value: status.phrase.encode() for status in HTTPStatus}
_OURS_TO_SET: Final = (b"content-", b"grpc-", b"infercache-", b"inference-header-")


class Response:
    """A whole response. `lines` are its headers, less those that frame it."""

    pieces: list[bytes | memoryview] | None = None
    """Stands in for a `body` that would be slow to join."""

    def __init__(self, status: int, lines: bytes, body: bytes) -> None:
        self.status = status
        self.lines = lines
        self.body = body
        self.problem = ""
        """What went wrong, if it is an error of the gateway's own."""


class HttpError(Exception):
    """Ends the request in which it is raised, with a status that gRPC has no code for."""

    def __init__(self, status: int, problem: str | Reply) -> None:
        why = problem if isinstance(problem, Reply) else failure(Code.UNKNOWN, problem)
        super().__init__(why.message)
        self.response = refusal(status, why)


def refusal(status: int, why: Reply) -> Response:
    """Makes a JSON error response with this status and the reply's message."""
    response = Response(status, JSON, error_body(why.message))
    response.problem = why.message
    return response


def failed(reply: Reply, dialect: Dialect) -> Response:
    """Makes the error response for a failed reply, as a server of this dialect would."""
    status, body = write_error(reply.code, reply.message, dialect)
    response = Response(status, JSON + lines_about(reply), body)
    response.problem = reply.message
    return response


def openai_error_body(response: Response) -> bytes:
    """Writes an error of the gateway's own in the shape that OpenAI's clients read."""
    kind = "invalid_request_error" if response.status < 500 else "server_error"
    kind = "rate_limit_error" if response.status == 429 else kind
    error = {"message": response.problem, "type": kind, "param": None, "code": None}
    return json.dumps({"error": error}).encode()


def response_to_exception(error: Exception) -> Response:
    """Returns the response for an error that a handler raised. An unexpected error is logged."""
    if isinstance(error, HttpError):
        return error.response
    if isinstance(error, RpcError):
        return failed(error.reply, Dialect.OTHER)
    log.error("request failed unexpectedly", exc_info=error)
    return HttpError(500, f"unexpected {type(error).__name__}; see the gateway's log").response


def status_line(status: int) -> bytes:
    if status == 200:
        return b"HTTP/1.1 200 OK\r\n"
    return b"HTTP/1.1 %d %b\r\n" % (status, _PHRASES.get(status, b""))


def relayed_lines(headers: Headers) -> bytes:
    """Writes an upstream's end-to-end headers as lines, less Content-Length."""
    return lines_of([header for header in headers if header[0].lower() != b"content-length"])


def lines_about(reply: Reply) -> bytes:
    """Writes the header lines that say what the cache did, and the upstream's own metadata."""
    labels: bytes = _label_lines(labels_of(reply))
    if not (reply.initial or reply.trailers):
        return labels
    metadata = reply.initial + reply.trailers
    return labels + lines_of([each for each in metadata if not each[0].startswith(_OURS_TO_SET)])


@lru_cache(maxsize=4096)
def _label_lines(labels: Metadata) -> bytes:
    return lines_of(list(labels))
