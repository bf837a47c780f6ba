"""Reads all of an upstream's response, for the calls that merge or compare several."""

from contextlib import closing

from infercache.frontends.http.responses import Response, relayed_lines
from infercache.protocol.status import Code, RpcError, failure
from infercache.upstream.http_connection import OpenResponse


async def read_whole(opened: OpenResponse, most_bytes: int, what: str) -> Response:
    """Reads a response to its end, and closes it.

    Raises RpcError if it breaks off or is over `most_bytes`. `what` names it in that error.
    """
    with closing(opened):
        body = b""
        while part := await opened.read():
            if len(body := body + part) > most_bytes:
                raise RpcError(failure(Code.INTERNAL, f"{what} is too long"))
    return Response(opened.status, relayed_lines(opened.headers), body)
