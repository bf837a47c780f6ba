"""Binds listening sockets, and says which setting to change when that fails."""

import errno
import socket

from infercache.config.units import join_address, split_address
from infercache.errors import ConfigError

_BACKLOG = 1024


class CannotListenError(ConfigError):
    """An address cannot be bound. `setting` is the one that gave it."""

    def __init__(self, setting: str, address: str, problem: str) -> None:
        flag = "--" + setting.replace("_", "-")
        fix = f"choose another address with {flag}"
        super().__init__(f"{setting}: cannot listen on {address}: {problem}; {fix}")
        self.setting = setting


def bind(address: str, setting: str) -> socket.socket:
    """Returns a socket that listens on HOST:PORT. Raises CannotListenError, naming `setting`."""
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        problem = "the port is in use" if in_use else str(error)
        raise CannotListenError(setting, address, problem) from None


def address_of(bound: socket.socket) -> str:
    host, port, *_ = bound.getsockname()
    return join_address(host, port)
