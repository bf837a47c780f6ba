"""Opens connections to the addresses of an upstream's `urls`."""

import asyncio
from functools import partial
from typing import Any, cast

from infercache.config.settings import UpstreamSettings, UpstreamTls
from infercache.config.units import split_address
from infercache.transport.tls import HTTP_1, Renewed, client_context
from infercache.upstream.base_url import BaseUrl
from infercache.upstream.dialer import CONNECT_SECONDS, detect_dead_peer
from infercache.upstream.http_connection import ConnectionOwner, HttpConnection


class NotSentError(Exception):
    """No connection could be made, so the server has seen nothing of the request."""


class HttpDialer:
    """Connects with one upstream's TLS settings. It uses no proxy."""

    def __init__(self, name: str, settings: UpstreamSettings) -> None:
        """Reads the upstream's TLS files. Raises ConfigError if a file is unusable."""
        tls = settings.tls or UpstreamTls()
        self._server_name = tls.server_name
        self._context = None
        if any(url.startswith("https:") for url in settings.urls):
            build = partial(client_context, tls, f"upstreams.{name}.tls", HTTP_1)
            self._context = Renewed(tls, build)

    async def dial(self, url: BaseUrl, address: str, owner: ConnectionOwner) -> HttpConnection:
        """Connects to an address that the url's host resolves to. Raises NotSentError."""
        tls: dict[str, Any] = {}
        if self._context and url.uses_tls:
            name = self._server_name or url.server_name
            tls = {"ssl": self._context.current(), "server_hostname": name}
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                transport, connection = await asyncio.get_running_loop().create_connection(
                    partial(HttpConnection, owner), *split_address(address), **tls
                )
            if not connection.is_open:
                raise ConnectionError("it hung up, or does not answer in HTTP/1.1")
            detect_dead_peer(transport.get_extra_info("socket"))
            if tls:
                # uvloop drops what it has yet to decrypt if the socket ends while reading is
                # paused. With this, the socket is not read for as long as it holds any.
                cast(Any, transport).set_read_buffer_limits(high=1, low=0)
        except OSError as error:
            raise NotSentError(f"{url.text}: {str(error) or 'timed out'}") from None
        return connection
