"""Starts the demonstration's model server with a gateway in front of it, and stops both."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from infercache.app import Gateway
from infercache.config.loader import load_settings
from infercache.config.units import join_address, split_address
from infercache.demo.server import MODEL, ModelServer
from infercache.frontends.sockets import CannotListenError

LOG_LEVEL = "warning"
_ADMIN_LISTEN = "127.0.0.1:8103"
_VARIABLES = {
    # With no verification, the model runs exactly once for each miss.
    "INFERCACHE_MODELS": f"[{{match: {MODEL}, verify_every: never}}]",
    # Few enough for the usual limit of 1,024 open files.
    "INFERCACHE_LIMITS_CONNECTIONS": "256",
}


@asynccontextmanager
async def running_stack(
    listen: str, rest_listen: str, http_listen: str, workers: str = "1"
) -> AsyncIterator[tuple[ModelServer, Gateway]]:
    """Runs the model server and a gateway for as long as the block lasts."""
    async with AsyncExitStack() as stack:
        server = ModelServer()
        await server.start()
        stack.push_async_callback(server.stop)
        wanted = {
            "listen": listen,
            "rest_listen": rest_listen,
            "http_listen": http_listen,
            "admin_listen": _ADMIN_LISTEN,
        }
        gateway = await _start_gateway(server.address, wanted, workers)
        stack.push_async_callback(gateway.drain)
        yield server, gateway


async def _start_gateway(upstream: str, wanted: dict[str, str], workers: str) -> Gateway:
    """Starts a gateway on the wanted addresses, with a free port for any that is taken."""
    addresses: dict[str, str] = {}
    for setting, address in wanted.items():
        addresses[setting] = _on_any_port(address) if address in addresses.values() else address
    while True:
        flags = {"upstream": [upstream], "workers": workers, "log_level": LOG_LEVEL, **addresses}
        # Not the process's environment: variables meant for a real gateway must not reach this one.
        gateway = Gateway(load_settings(flags, environ=_VARIABLES))
        try:
            await gateway.start()
        except CannotListenError as error:
            tried = addresses[error.setting]
            addresses[error.setting] = _on_any_port(tried)
            if addresses[error.setting] == tried:
                raise
        else:
            return gateway


def _on_any_port(address: str) -> str:
    return join_address(split_address(address)[0], 0)
