"""Sends one HTTP request to one address of an upstream's `urls`."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import aiohttp
from yarl import URL

from infercache.config.settings import UpstreamSettings, UpstreamTls
from infercache.config.units import split_address
from infercache.protocol.status import Code, RpcError, failure
from infercache.transport.http_headers import BLANKS, Headers, for_next_hop
from infercache.transport.tls import HTTP_1, Renewed, client_context
from infercache.upstream.calls import lost
from infercache.upstream.http_request import SET_FOR_EACH_HOP, HttpRequest

_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 1.5
"""Under any common server's own, as only a fill can go again if it meets a closing connection."""
_NOT_INVENTED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_LONGEST_HEADER = 64 << 10


class NotSentError(Exception):
    """No connection could be made, so the server has seen nothing of the request."""


class OpenResponse:
    """A response whose body, still in the server's encoding, is yet to be read. Close it."""

    def __init__(self, response: aiohttp.ClientResponse, on_close: Callable[[], None]) -> None:
        self.status = response.status
        self.headers: Headers = list(response.raw_headers)
        self.length = response.content_length
        self._response = response
        self._on_close: Callable[[], None] | None = on_close

    async def read(self) -> bytes:
        """Returns the next bytes of the body, or b"" at its end. Raises RpcError on a break."""
        try:
            return bytes(await self._response.content.readany())
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _broken(error) from None

    def read_arrived(self) -> bytes:
        """Returns what has come of the body, without waiting. Raises RpcError if it broke off."""
        try:
            return bytes(self._response.content.read_nowait())
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _broken(error) from None

    @property
    def is_finished(self) -> bool:
        return self._response.content.at_eof()

    def close(self) -> None:
        if on_close := self._on_close:
            self._on_close = None
            self._response.release()  # which keeps the connection only if all has come
            on_close()


class HttpClient:
    """Pooled connections to one upstream. It follows no redirect, and uses no proxy or cookie."""

    def __init__(self, name: str, settings: UpstreamSettings) -> None:
        """Prepares the upstream's TLS. Raises ConfigError if a file that it names is unfit."""
        tls = settings.tls or UpstreamTls()
        self._server_name = tls.server_name
        self._context = None
        if any(url.startswith("https:") for url in settings.urls):
            build = partial(client_context, tls, f"upstreams.{name}.tls", HTTP_1)
            self._context = Renewed(tls, build)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def open(
        self, url: str, address: str, request: HttpRequest, on_close: Callable[[], None]
    ) -> OpenResponse:
        """Sends a request, and returns its response once the headers have come.

        `address` is one that the url's host resolves to. Raises NotSentError or RpcError.
        """
        scheme, _, host = url.partition("://")
        try:
            response = await self._session(request.unpooled).request(
                request.method,
                URL(f"{scheme}://{address}{request.path}", encoded=True),
                headers=_headers_of(request, host),
                data=request.body or None,
                allow_redirects=False,
                **self._tls_for(url),
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            problem = str(getattr(error, "os_error", None) or error.__cause__ or error)
            raise NotSentError(f"{url}: {problem or 'timed out'}") from None
        except aiohttp.ClientError as error:
            raise _broken(error) from None
        return OpenResponse(response, on_close)

    async def connect(self, url: str, address: str, protocol: asyncio.Protocol) -> None:
        """Connects an asyncio protocol to a replica, outside the pool. Raises OSError."""
        loop, (host, port) = asyncio.get_running_loop(), split_address(address)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await loop.create_connection(lambda: protocol, host, port, **self._tls_for(url))

    def _tls_for(self, url: str) -> dict[str, Any]:
        """Returns the TLS arguments for a connection to this url; none for plain HTTP."""
        if not (self._context and url.startswith("https:")):
            return {}
        name = self._server_name or URL(url).raw_host
        return {"ssl": self._context.current(), "server_hostname": name}

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _session(self, unpooled: bool) -> aiohttp.ClientSession:
        """Returns the session that pools its connections, or the one that uses each only once."""
        if unpooled not in self._sessions:
            idle = None if unpooled else _IDLE_SECONDS
            self._sessions[unpooled] = aiohttp.ClientSession(
                # Each connection serves a client's call or a fill, and those are limited.
                connector=aiohttp.TCPConnector(
                    limit=0, keepalive_timeout=idle, force_close=unpooled
                ),
                timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=_NOT_INVENTED,
                auto_decompress=False,
                trust_env=False,
                max_field_size=_LONGEST_HEADER,
            )
        return self._sessions[unpooled]


def _headers_of(request: HttpRequest, host: str) -> list[tuple[str, str]]:
    """Lists the headers to send upstream. Raises RpcError if a value is not UTF-8."""
    headers = [("Host", host)]
    headers += [] if request.length is None else [("Content-Length", str(request.length))]
    spellings: dict[bytes, str] = {}  # aiohttp keeps a repeated header only if it is spelled alike
    for name, value in for_next_hop(request.headers):
        if name.lower() not in SET_FOR_EACH_HOP:
            spelled = spellings.setdefault(name.lower(), name.decode())
            try:
                headers.append((spelled, value.strip(BLANKS).decode()))
            except UnicodeDecodeError:
                problem = f"the header {spelled[:100]!r} is not UTF-8"
                raise RpcError(failure(Code.INVALID_ARGUMENT, problem)) from None
    return headers


def _broken(error: Exception) -> RpcError:
    """Makes the error for a response that is missing or broke off.

    Only the error's kind is told, as its text can quote the request.
    """
    problem = f"the upstream's HTTP response is missing or broken ({type(error).__name__})"
    return RpcError(lost(problem, sent=True))
