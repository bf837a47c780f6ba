"""Binds listening sockets, and says which setting to change when that fails."""

import errno
import socket

from infercache.config.errors import ConfigError
from infercache.config.units import join_address, split_address

_BACKLOG = 1024


def bind(address: str, setting: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        problem = "the port is in use" if in_use else str(error)
        flag = "--" + setting.replace("_", "-")
        raise ConfigError(
            f"{setting}: cannot listen on {address}: {problem}; choose another address with {flag}"
        ) from None


def address_of(bound: socket.socket) -> str:
    host, port, *_ = bound.getsockname()
    return join_address(host, port)
