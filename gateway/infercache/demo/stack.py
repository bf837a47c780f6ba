"""Starts the demonstration's model server with a gateway in front of it, and stops both."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from infercache.app import Gateway
from infercache.config.loader import load_settings
from infercache.config.units import join_address, split_address
from infercache.demo.server import MODEL, ModelServer


@asynccontextmanager
async def running_stack(
    listen: str, http_listen: str
) -> AsyncIterator[tuple[ModelServer, Gateway]]:
    async with AsyncExitStack() as stack:
        server = ModelServer()
        await server.start()
        stack.push_async_callback(server.stop)
        flags = {
            "upstream": [server.address],
            "model": [MODEL],
            "listen": _or_free_port(listen),
            "admin_listen": _or_free_port("127.0.0.1:8103"),
            "http_listen": _or_free_port(http_listen),
        }
        # No environment: variables meant for a real gateway must not reach this one.
        gateway = Gateway(load_settings(flags, environ={}))
        await gateway.start()
        stack.push_async_callback(gateway.drain)
        yield server, gateway


def _or_free_port(address: str) -> str:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        return join_address(host, 0)
    return address
