"""Probes one HTTP replica, on a connection that is held open so that a restart shows too.

Nothing that such a server says shows a restart, and a quick one can fall between two probes. But a
process cannot end without its connections closing. The probes keep the held one from being idle.
"""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic
from typing import Final, NamedTuple

from infercache.protocol.status import Metadata, RpcError
from infercache.upstream.http_connection import ConnectionOwner, HttpConnection
from infercache.upstream.http_dialer import NotSentError
from infercache.upstream.http_replica import HttpReplica
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.replica import Fault

USUAL_PATHS: Final = ("/v2/health/live", "/health", "/readyz", "/healthz", "/ping", "/")
"""Those of KServe v2; llama.cpp, vLLM and TEI; BentoML; many others; TorchServe; and Ollama."""
PATIENCE_SECONDS: Final = 2.0
"""A probe that has had no answer for this long is missed."""
_GIVE_UP_SECONDS: Final = 30.0
_SECOND_CONNECTION_SECONDS: Final = 0.8
_NO_ANSWER: Final = "it does not answer its health check"
_UNAVAILABLE: Final = (502, 503, 504)
_CLOSES_TO_IGNORE: Final = 3
"""A server that closes this many connections in a row after one probe only does so to idle ones."""


class Finding(NamedTuple):
    """What a probe showed."""

    fault: Fault | None
    problem: str = ""


class HealthCheck(ConnectionOwner):
    """Probes a replica, and calls `on_restart` whenever it may have become a new process."""

    def __init__(
        self, replica: HttpReplica, path: str | None, on_restart: Callable[[], None]
    ) -> None:
        """With no `path`, the first of the usual ones that the server has is used."""
        self._sent_at = 0.0
        self._replica = replica
        self._is_configured = path is not None
        self._path = path
        self._has_passed = False
        """Whether the path has answered with success, which shows it to be a health check."""
        self._on_restart = on_restart
        self._probe: asyncio.Task[Finding] | None = None
        self._held: HttpConnection | None = None
        self._rounds_held = self._early_closes = 0
        self._serves_several: bool | None = None
        """Whether it answers one connection while another is open. None until that is tried."""

    async def look(self, metadata: Metadata) -> Finding:
        """Probes the replica. A missed probe stays under way, and the next look takes it up."""
        if self._probe is None:
            self._probe, self._sent_at = asyncio.create_task(self._run(metadata)), monotonic()
        probe = self._probe
        await asyncio.wait([probe], timeout=max(0, self._sent_at + PATIENCE_SECONDS - monotonic()))
        if not probe.done():
            return self._found(Fault.SILENT, _NO_ANSWER)
        self._probe = None
        return probe.result()

    def close(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
        self._let_go()

    def on_closed_by_server(self, connection: HttpConnection) -> None:
        if connection is self._held and connection.answers:
            self._early_closes = 0 if self._rounds_held > 1 else self._early_closes + 1
            if self._early_closes <= _CLOSES_TO_IGNORE:
                self._on_restart()

    async def _run(self, metadata: Metadata) -> Finding:
        try:
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                finding = await self._judge(metadata)
                await self._hold_if_harmless(metadata)
        except NotSentError as error:
            finding = Finding(Fault.UNREACHABLE, str(error))
        except RpcError:
            finding = self._found(Fault.UNREACHABLE, "it does not answer in HTTP/1.1")
        except TimeoutError:
            if self._held is not None:
                self.on_closed_by_server(self._held)  # a restart can no longer be ruled out
            self._let_go()
            finding = self._found(Fault.SILENT, _NO_ANSWER)
        if finding.fault is Fault.UNREACHABLE and not self._is_configured:
            self._path, self._has_passed = None, False  # another server may take its place
        return finding

    async def _judge(self, metadata: Metadata) -> Finding:
        """Asks the health path, or each usual one until the server turns out to have it."""
        for path in USUAL_PATHS if self._path is None else (self._path,):
            status = await self._status_of(path, metadata)
            if status < 300:
                self._path, self._has_passed = path, True
                return Finding(None)
            # Any other status, from a path that may not be a health check, shows only life.
            if (
                status in _UNAVAILABLE
                or self._is_configured
                or (self._has_passed and status >= 500)
            ):
                return self._found(Fault.UNHEALTHY, f"GET {path} answers {status}")
        self._path = self._path or USUAL_PATHS[0]
        return Finding(None)

    async def _status_of(self, path: str, metadata: Metadata) -> int:
        if self._held is not None and self._held.is_open:
            with contextlib.suppress(RpcError):  # it may have been closed just now, for being idle
                return await self._get(self._held, path, metadata)
        self._held, self._rounds_held = await self._replica.dial(self), 0
        return await self._get(self._held, path, metadata)

    async def _get(self, connection: HttpConnection, path: str, metadata: Metadata) -> int:
        """Sends a GET, and returns its status. A body that is slow or long is not waited for."""
        request = HttpRequest("GET", path, list(metadata))
        head = self._replica.url.head_of(request)
        with contextlib.closing(connection.send(head, request)) as response:
            while not response.has_its_head():
                await response.next_news()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECOND_CONNECTION_SECONDS / 2):
                    while await response.read():
                        pass
            return response.status

    async def _hold_if_harmless(self, metadata: Metadata) -> None:
        """Lets the connection go if it is the only one that the server takes at a time."""
        self._rounds_held += 1
        if self._serves_several is None and self._held is not None and self._held.is_open:
            self._serves_several = await self._answers_beside(self._held, metadata)
            self._replica.takes_one_connection = self._serves_several is False
        if not self._serves_several:
            self._let_go()

    async def _answers_beside(self, held: HttpConnection, metadata: Metadata) -> bool | None:
        """Whether the server answers a second connection. None if it is too busy to tell."""
        path = self._path or USUAL_PATHS[0]
        second = await self._replica.dial(ConnectionOwner())
        asking = asyncio.create_task(self._get(second, path, metadata))
        try:
            await asyncio.wait([asking], timeout=_SECOND_CONNECTION_SECONDS)
            if not asking.done() and held.is_open:
                await self._get(held, path, metadata)
                await asyncio.wait([asking], timeout=_SECOND_CONNECTION_SECONDS / 4)
                if not asking.done():
                    return False
            return True if asking.done() and not asking.exception() else None
        finally:
            asking.cancel()
            second.abort()

    def _let_go(self) -> None:
        if self._held is not None:
            self._held.abort()

    def _found(self, fault: Fault, what: str) -> Finding:
        return Finding(fault, f"{self._replica.url.text}: {what}")
