"""One replica's HTTP port."""

import asyncio
from dataclasses import replace
from time import time
from typing import Final

from infercache.protocol.http_response import HttpResponse
from infercache.protocol.status import DEADLINE_EXCEEDED, Metadata, Reply, RpcError
from infercache.protocol.terms import terms_of
from infercache.transport.http_headers import values_of
from infercache.transport.labels import is_label, without_labels
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.calls import Lost, lost
from infercache.upstream.http import HttpClient, NotSentError, OpenResponse
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.replica import Message, Replica

_LARGEST_ERROR_AWAITED: Final = 64 << 10
"""An error of this size is read whole before it is returned, so that it can be shared."""


class HttpReplica(Replica):
    """One address of one of an upstream's `urls`."""

    def __init__(self, client: HttpClient, url: str, address: str) -> None:
        super().__init__(address)
        self.url = url
        self.problem = ""
        """Why it is not reachable."""
        self._client = client

    async def call(
        self,
        message: Message,
        metadata: Metadata,
        timeout: float | None,
        method: str = MODEL_INFER,
        *,
        repeatable: bool = False,
    ) -> Reply:
        assert isinstance(message, HttpRequest)
        spelt = [(message.spelling.get(name, name), value) for name, value in metadata]
        request = HttpRequest(message.method, message.path, message.headers + spelt, message.body)
        ignored = message.ignored_response_headers
        try:
            async with asyncio.timeout(timeout):
                return await _reply_from(await self._send(request, repeatable), ignored)
        except TimeoutError:
            return DEADLINE_EXCEEDED
        except NotSentError as error:
            return lost(f"cannot reach {error}", sent=False)
        except RpcError as error:
            return error.reply

    async def open(self, request: HttpRequest) -> OpenResponse:
        """Sends a request, and returns its response unread. Raises NotSentError or RpcError."""
        self.in_flight += 1
        self.unanswered += 1
        try:
            response = await self._client.open(self.url, self.address, request, self._end_call)
        except BaseException as error:
            self._end_call()
            if isinstance(error, NotSentError):
                self.reachable, self.problem = False, str(error)
            raise
        self.unanswered = 0
        return response

    async def _send(self, request: HttpRequest, repeatable: bool) -> OpenResponse:
        """Sends a request, and if it is repeatable once more after a broken connection."""
        try:
            return await self.open(request)
        except RpcError as error:
            if not (repeatable and isinstance(error.reply, Lost)):
                raise
        # A server may close an idle connection just as it is used again.
        return await self.open(replace(request, unpooled=True))

    def _end_call(self) -> None:
        self.in_flight -= 1


async def _reply_from(opened: OpenResponse, ignored: frozenset[bytes]) -> Reply:
    """Takes what has arrived of a response. The rest of its body is left to whoever gets it."""
    length = opened.length
    try:
        body = opened.read_arrived()
        if opened.status >= 400 and length is not None and length <= _LARGEST_ERROR_AWAITED:
            while not opened.is_finished:
                body += await opened.read()
    except BaseException:
        opened.close()
        raise
    headers = [header for header in opened.headers if not is_label(header[0].lower())]
    response = HttpResponse(opened.status, headers, body, opened, length)
    response.is_framed = length is not None or b"chunked" in values_of(
        headers, b"transfer-encoding"
    )
    response.terms = terms_of([each for each in headers if each[0].lower() not in ignored], time())
    if opened.is_finished:
        response.rest = None
        opened.close()
    reply = Reply.of_http(response)
    if len(headers) == len(opened.headers):
        return reply
    reply.trailers = tuple(
        [(n.lower(), value) for n, value in opened.headers if is_label(n.lower())]
    )
    return without_labels(reply)
