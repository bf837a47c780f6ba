"""How an admin RPC is served: its token and its messages."""

import hmac
import ipaddress
import uuid
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from google.protobuf.message import Message

from infercache.config.secrets import fits_a_header, rotating_secret
from infercache.config.settings import Settings
from infercache.config.units import split_address
from infercache.errors import ConfigError, suggest
from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.services.handlers import RpcHandlers, parse

ADMIN_SERVICE = "infercache.admin.v1.Admin"
GATEWAY_ID = "infercache-gateway"
"""The trailer by which a caller knows two addresses for one gateway."""

M = TypeVar("M", bound=Message)


def admin_token(settings: Settings, bound_address: str) -> Callable[[], str]:
    """Returns a function that gives the current admin token, or "" if there is none.

    Raises ConfigError if other machines could get in freely.
    """
    secret = rotating_secret(settings.admin_token, settings.admin_token_file, "admin_token")
    current = secret if callable(secret) else (secret or "").strip
    token = current()
    if not fits_a_header(token):
        raise ConfigError("admin_token: must be one line of ASCII, as it is sent in a header")
    if not token and not ipaddress.ip_address(split_address(bound_address)[0]).is_loopback:
        raise ConfigError(
            f"admin_listen: {settings.admin_listen} is not on loopback, so it needs a token; "
            "set admin_token_file or INFERCACHE_ADMIN_TOKEN, or listen on 127.0.0.1"
        )
    return current


class AdminMethods:
    """The admin port's methods. Each checks the token, and names the gateway in its reply."""

    def __init__(self, token: Callable[[], str], settle: Callable[[], Awaitable[None]]) -> None:
        """Starts with no methods. `settle` returns once every worker knows of a change."""
        self._settle = settle
        self.methods = RpcHandlers()
        self._token = token
        self._trailers = ((GATEWAY_ID.encode(), uuid.uuid4().hex.encode()),)

    def add(self, name: str, kind: type[M], method: Callable[[M], Awaitable[Message]]) -> None:
        """Serves `method` as the admin RPC `name`, whose request is of type `kind`."""

        async def handle(call: Call, message: bytes) -> Reply:
            self._authenticate(call)
            try:
                response = await method(parse(kind, message))
            except RpcError:
                await self._settle()  # a purge that could not be shared has still happened here
                raise
            await self._settle()
            return Reply(response.SerializeToString(), trailers=self._trailers)

        self.methods.unary[f"/{ADMIN_SERVICE}/{name}"] = handle

    def _authenticate(self, call: Call) -> None:
        """Raises RpcError unless the call has the admin token, or none is set."""
        scheme, _, given = dict(call.metadata).get(b"authorization", b"").partition(b" ")
        if (token := self._token()) and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())
        ):
            problem = "the admin token is missing or wrong; send `authorization: Bearer TOKEN`"
            raise RpcError(failure(Code.UNAUTHENTICATED, problem))


def no_such_model(name: str, known: Collection[str]) -> RpcError:
    """Makes the NOT_FOUND error for a model's name, with a suggestion."""
    name = name[:200]
    hint = suggest(name, known) if known else "the gateway knows of none yet"
    return RpcError(failure(Code.NOT_FOUND, f"no model is named {name!r}; {hint}"[:1000]))
