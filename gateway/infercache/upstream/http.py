"""Sends HTTP requests to an upstream's `urls`."""

import asyncio
import contextlib
import itertools
import zlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import aiohttp
from yarl import URL

from infercache.config.settings import UpstreamSettings, UpstreamTls
from infercache.protocol.status import Code, RpcError, failure
from infercache.telemetry.logs import log
from infercache.transport.http_headers import BLANKS, Headers, for_next_hop
from infercache.transport.tls import HTTP_1, Renewed, client_context

_CONNECT_SECONDS = 5.0
_SKIP_SECONDS = 5.0
_IDLE_SECONDS = 1.5
"""Under any common server's own, as a POST that meets a closing connection cannot be repeated."""
_OURS_TO_SET = (b"host", b"content-length", b"expect")
_NOT_INVENTED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_LONGEST_HEADER = 64 << 10


class NotSentError(Exception):
    """No connection could be made, so the server has seen nothing of the request."""


@dataclass
class HttpRequest:
    """A request for whichever url is chosen. Its hop-by-hop headers are left behind."""

    method: str
    path: str
    """From its leading slash, with the query, and encoded as it is to be sent."""
    headers: Headers
    body: bytes | AsyncIterator[bytes] = b""
    length: int | None = None
    """Of a body that is streamed, if it is known."""


class HttpResponse:
    """A response whose body, still in the server's encoding, is yet to be read."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers: Headers = list(response.raw_headers)
        self.length = response.content_length
        self._content = response.content

    async def read(self) -> bytes:
        """What has come, as soon as any has; empty at the end. Raises RpcError if it breaks off."""
        try:
            return bytes(await self._content.readany())
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _broken(error) from None


class HttpUpstream:
    """Pooled connections to one upstream. It follows no redirect, and uses no proxy or cookie."""

    def __init__(self, name: str, settings: UpstreamSettings) -> None:
        """Raises ConfigError if a file that the settings name is unfit."""
        self.name, self.urls = name, settings.urls
        tls = settings.tls or UpstreamTls()
        self._server_name = tls.server_name
        self._context = None
        if any(url.startswith("https:") for url in self.urls):
            build = partial(client_context, tls, f"upstreams.{name}.tls", HTTP_1)
            self._context = Renewed(tls, build)
        self._turns = itertools.count()
        self._failed_at: dict[str, float] = {}
        self._session: aiohttp.ClientSession | None = None

    @contextlib.asynccontextmanager
    async def send(
        self, request: HttpRequest, affinity: str | None = None
    ) -> AsyncIterator[HttpResponse]:
        """To the urls in turn, or one for each `affinity`, skipping the dead. Raises RpcError."""
        problems = []
        for url in self._in_order(affinity):
            try:
                response = await self._open(url, request)
            except NotSentError as error:
                problems.append(str(error))
                continue
            async with response:
                yield HttpResponse(response)
            return
        problem = f"cannot reach upstreams.{self.name}.urls ({'; '.join(problems)})"
        raise RpcError(failure(Code.UNAVAILABLE, problem))

    @contextlib.asynccontextmanager
    async def send_to(self, url: str, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        """To one of `urls`. Raises NotSentError or RpcError."""
        async with await self._open(url, request) as response:
            yield HttpResponse(response)

    async def problem_with(self, url: str) -> str:
        """Why one of `urls` does not answer in HTTP, if it does not. Any status will do."""
        try:
            async with (
                asyncio.timeout(2 * _CONNECT_SECONDS),
                self.send_to(url, HttpRequest("GET", "/v2/health/live", [])),
            ):
                return ""
        except NotSentError as error:
            return str(error)
        except (RpcError, TimeoutError):
            return f"{url}: it does not answer in HTTP/1.1"

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _in_order(self, affinity: str | None) -> list[str]:
        turn = next(self._turns) if affinity is None else zlib.crc32(affinity.encode())
        first, recently = turn % len(self.urls), monotonic() - _SKIP_SECONDS
        urls = self.urls[first:] + self.urls[:first]
        return sorted(urls, key=lambda url: self._failed_at.get(url, recently) > recently)

    async def _open(self, url: str, request: HttpRequest) -> aiohttp.ClientResponse:
        tls: dict[str, Any] = {}
        if self._context and url.startswith("https:"):
            tls = {"ssl": self._context.current(), "server_hostname": self._server_name}
        try:
            response = await self._pool().request(
                request.method,
                URL(url + request.path, encoded=True),
                headers=_headers_of(request),
                data=request.body or None,
                allow_redirects=False,
                **tls,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            problem = str(getattr(error, "os_error", None) or error.__cause__ or error)
            if url not in self._failed_at:
                log.warning("url unreachable", upstream=self.name, url=url, problem=problem)
            self._failed_at[url] = monotonic()
            raise NotSentError(f"{url}: {problem or 'timed out'}") from None
        except aiohttp.ClientError as error:
            raise _broken(error) from None
        if self._failed_at.pop(url, None) is not None:
            log.info("url reachable", upstream=self.name, url=url)
        return response

    def _pool(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # Each connection serves one of a client's, and those are limited.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=_NOT_INVENTED,
                auto_decompress=False,
                trust_env=False,
                max_field_size=_LONGEST_HEADER,
            )
        return self._session


def _headers_of(request: HttpRequest) -> list[tuple[str, str]]:
    headers = [] if request.length is None else [("Content-Length", str(request.length))]
    spellings: dict[bytes, str] = {}  # aiohttp keeps a repeated header only if it is spelled alike
    for name, value in for_next_hop(request.headers):
        if name.lower() not in _OURS_TO_SET:
            spelled = spellings.setdefault(name.lower(), name.decode())
            try:
                headers.append((spelled, value.strip(BLANKS).decode()))
            except UnicodeDecodeError:
                problem = f"the header {spelled[:100]!r} is not UTF-8"
                raise RpcError(failure(Code.INVALID_ARGUMENT, problem)) from None
    return headers


def _broken(error: Exception) -> RpcError:
    """Only the error's kind is told, as its text can quote the request."""
    problem = f"the upstream's HTTP response is missing or broken ({type(error).__name__})"
    return RpcError(failure(Code.UNAVAILABLE, problem))
