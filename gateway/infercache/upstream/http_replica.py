"""One replica's HTTP port."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic, time
from typing import Final

from infercache.protocol.http_response import HttpResponse
from infercache.protocol.status import DEADLINE_EXCEEDED, Metadata, Reply, RpcError
from infercache.protocol.terms import terms_of
from infercache.transport.labels import is_label, without_labels
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.base_url import BaseUrl
from infercache.upstream.calls import lost
from infercache.upstream.http_connection import ConnectionOwner, HttpConnection, OpenResponse
from infercache.upstream.http_dialer import HttpDialer, NotSentError
from infercache.upstream.http_pool import ConnectionPool
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.outliers import FAILING_STATUSES, note_failure, note_success
from infercache.upstream.replica import Fault, Message, Replica

_LARGEST_ERROR_AWAITED: Final = 64 << 10
"""An error of this size is read whole before it is returned, so that it can be shared."""


class HttpReplica(Replica):
    """One address of one of an upstream's `urls`. It follows no redirect, and keeps no cookie."""

    def __init__(
        self,
        dialer: HttpDialer,
        url: BaseUrl,
        address: str,
        siblings: Callable[[], Sequence[Replica]],
    ) -> None:
        """`siblings` gives all of the upstream's HTTP replicas."""
        super().__init__(address)
        self.url = url
        self._dialer = dialer
        self._siblings = siblings
        self._pool = ConnectionPool()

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
        if timeout is not None:
            try:
                return await asyncio.wait_for(self.call(message, metadata, None), timeout)
            except TimeoutError:
                return DEADLINE_EXCEEDED
        spelt = [(message.spelling.get(name, name), value) for name, value in metadata]
        request = HttpRequest(message.method, message.path, message.headers + spelt, message.body)
        request.host = message.host
        try:
            opened = await self.open(request)
            body = opened.read_arrived() if opened.is_complete else await _first_part(opened)
        except NotSentError as error:
            return lost(f"cannot reach {error}", sent=False)
        except RpcError as error:
            return error.reply
        return _reply_from(opened, body, message.ignored_response_headers)

    async def open(self, request: HttpRequest) -> OpenResponse:
        """Sends a request, and returns its response unread. Raises NotSentError or RpcError."""
        head = self.url.head_of(request)
        self.in_flight += 1
        self.unanswered += 1
        response = None
        try:
            self._pool.keeps_none = self.takes_one_connection
            connection = self._pool.take() or await self.dial(self._pool)
            response = connection.send(head, request)
            while not response.has_its_head():
                await response.next_news()
        except BaseException as error:
            self.in_flight -= 1
            if response is not None:
                response.close()
            if isinstance(error, NotSentError):
                self.take_out(Fault.UNREACHABLE, str(error))
            elif isinstance(error, RpcError):
                note_failure(self, self._siblings())
            raise
        response.on_close = self._end_call
        self.unanswered, self.answered_at = 0, monotonic()
        if response.status in FAILING_STATUSES:
            note_failure(self, self._siblings())
        elif response.status < 300:
            note_success(self)
        if response.status != 200:
            response.headers = self.url.redirected_to_the_gateway(response.headers, request)
        return response

    async def dial(self, owner: ConnectionOwner) -> HttpConnection:
        """Opens a new connection to this replica. Raises NotSentError."""
        return await self._dialer.dial(self.url, self.address, owner)

    def close(self) -> None:
        self._pool.close()

    def _end_call(self) -> None:
        self.in_flight -= 1


async def _first_part(opened: OpenResponse) -> bytes:
    """Reads what has arrived of a body, or all of a small error's. Raises RpcError."""
    try:
        body = opened.read_arrived()
        if opened.status >= 400 and 0 < (opened.length or 0) <= _LARGEST_ERROR_AWAITED:
            while not opened.is_finished:
                body += await opened.read()
    except BaseException:
        opened.close()
        raise
    return body


def _reply_from(opened: OpenResponse, body: bytes, ignored: frozenset[bytes]) -> Reply:
    """Makes the reply for a response. What is not yet in `body` is left to whoever gets it."""
    headers = [header for header in opened.headers if not is_label(header[0].lower())]
    response = HttpResponse(opened.status, headers, body, opened, opened.length)
    response.is_framed = opened.is_framed
    heeded = [each for each in headers if each[0].lower() not in ignored] if ignored else headers
    response.terms = terms_of(heeded, time())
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
