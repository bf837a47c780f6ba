"""Makes one admin call to every gateway behind some names, and says which of them answered."""

import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import click
from google.protobuf.message import Message

from infercache.cli.output import as_lines, say
from infercache.config.settings import UpstreamTls
from infercache.config.units import join_address, split_address

if TYPE_CHECKING:
    import grpc

M = TypeVar("M", bound=Message)

_MOST_AT_ONCE = 32
_LONGEST_PROBLEM = 1000
_TOKEN_HINT = "give the gateway's token with --token-file or INFERCACHE_ADMIN_TOKEN"


@dataclass(frozen=True)
class Attempt(Generic[M]):
    """The result of calling one address: a reply, or a problem."""

    address: str
    reply: M | None = None
    gateway: str = ""
    """The gateway's id, which is the same at each of its addresses."""
    problem: str = ""
    unreachable: bool = False

    @property
    def is_ipv6(self) -> bool:
        return self.address.startswith("[")


@dataclass(frozen=True)
class Link:
    """A connection to one address, which threads may share."""

    address: str
    channel: "grpc.Channel"


def resolve(host: str) -> list[str]:
    """Returns every IP address of a host."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in found]


@dataclass(frozen=True)
class Fleet:
    """The gateways behind `ports`, each of which is a HOST:PORT that may have many addresses."""

    ports: Sequence[str]
    timeout: float
    token: str | None = field(default=None, repr=False)
    tls: UpstreamTls | None = None

    def ask(
        self, method: str, request: Message, kind: type[M], show: Callable[[dict[str, M]], None]
    ) -> dict[str, M]:
        """Calls every gateway, and passes `show` the replies by address, if any came.

        Returns the replies, or raises ClickException after showing them if a gateway failed.
        """
        attempts = self.call_all(method, request, kind)
        gateways: dict[str, tuple[str, M]] = {}
        for attempt in attempts:
            if attempt.reply is not None:
                gateways.setdefault(attempt.gateway, (attempt.address, attempt.reply))
        if replies := dict(gateways.values()):
            show(replies)
            noun = "gateway" if len(replies) == 1 else "gateways"
            say(f"Reached {len(replies)} {noun}: {', '.join(replies)}", err=True)
        resolved, unresolved = self._resolved
        failed = list(unresolved)
        # A silent address is excused only by replies from other addresses of the same HOST.
        groups = [[a for a in attempts if a.address in each] for each in resolved.values()]
        for attempt in attempts:
            if attempt.reply is not None:
                continue
            if not all(_is_second_address(attempt, group) for group in groups if attempt in group):
                failed.append(f"{attempt.address}: {attempt.problem}")
            elif not attempt.address.startswith(("127.", "[::1]")):
                note = f"{attempt.address} is silent; taken for a gateway's address in the other"
                say(f"{note} IP family", err=True)
        if failed:
            raise click.ClickException(as_lines(failed))
        return replies

    def call_all(self, method: str, request: Message, kind: type[M]) -> list[Attempt[M]]:
        """Makes one admin call to every address, in parallel."""

        def call_once(address: str) -> Attempt[M]:
            with self.connect(address) as link:
                return self.call(link, method, request, kind)

        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            return list(pool.map(call_once, self._hosts))

    def tell(
        self, method: str, request: Message, kind: type[M], line: Callable[[M], str]
    ) -> list[M]:
        """Works as `ask` does, and prints one `line` for each gateway's reply."""

        def show(replies: dict[str, M]) -> None:
            for address, reply in replies.items():
                say(f"{address}: {line(reply)}")

        return list(self.ask(method, request, kind, show).values())

    @cached_property
    def _resolved(self) -> tuple[dict[str, list[str]], list[str]]:
        """The addresses of each of `ports`, and an error for each that does not resolve."""
        addresses, problems = {}, []
        for given in self.ports:
            host, port = split_address(given)
            try:
                addresses[given] = sorted({join_address(ip, port) for ip in resolve(host)})
            except (OSError, UnicodeError) as error:
                problems.append(f"--admin: cannot resolve {host}: {error}")
        return addresses, problems

    @cached_property
    def _hosts(self) -> dict[str, str]:
        """Every address to call, and the HOST that led to it."""
        resolved = self._resolved[0].items()
        return {address: split_address(given)[0] for given, each in resolved for address in each}

    @contextmanager
    def connect(self, address: str) -> Iterator[Link]:
        import grpc

        options: list[tuple[str, int | str]] = [
            ("grpc.max_receive_message_length", 64 << 20),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if tls := self.tls:
            files = (tls.ca_file, tls.key_file, tls.cert_file)
            credentials = grpc.ssl_channel_credentials(
                *(f.read_bytes() if f else None for f in files)
            )
            # An address is dialled, but the certificate is for the name.
            name = tls.server_name or self._hosts[address]
            options.append(("grpc.ssl_target_name_override", name))
            channel = grpc.secure_channel(address, credentials, options)
        else:
            channel = grpc.insecure_channel(address, options)
        with channel:
            yield Link(address, channel)

    def call(self, link: Link, method: str, request: Message, kind: type[M]) -> Attempt[M]:
        """Makes one admin call. A failure is returned as the attempt's problem."""
        import grpc

        from infercache.services.admin_calls import ADMIN_SERVICE, GATEWAY_ID

        address = link.address
        metadata = (("authorization", f"Bearer {self.token}"),) if self.token else ()
        stub: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        stub = link.channel.unary_unary(f"/{ADMIN_SERVICE}/{method}")
        try:
            body, call = stub.with_call(request.SerializeToString(), self.timeout, metadata)
        except grpc.RpcError as error:
            code = error.code().name
            details = (error.details() or code)[:_LONGEST_PROBLEM]
            # A gateway that answers UNAVAILABLE was reached, and has said what it lacks.
            if code == "UNAVAILABLE" and details.startswith("infercache: "):
                return Attempt(address, problem=details)
            problem = self._describe(code, details)
            return Attempt(address, problem=problem, unreachable=code == "UNAVAILABLE")
        ids = (str(value) for key, value in call.trailing_metadata() if key == GATEWAY_ID)
        return Attempt(address, kind.FromString(body), next(ids, address))

    def _describe(self, code: str, details: str) -> str:
        """Rewords a gRPC error to say which flag to check."""
        match code:
            case "UNAUTHENTICATED":
                return f"the token is {'wrong' if self.token else 'missing'}; {_TOKEN_HINT}"
            case "UNIMPLEMENTED":
                return "it has no such admin call; is this the gateway's admin_listen port?"
            case "DEADLINE_EXCEEDED":
                return f"no answer in {self.timeout:g}s; check the address, or raise --timeout"
            case "UNAVAILABLE":
                cause = details.rpartition("last error: ")[2]
                hint = "check --admin, and that the --tls flags match the gateway's `tls`"
                return f"cannot connect ({cause}); {hint}"
        return details


def _is_second_address(failed: Attempt[M], attempts: Sequence[Attempt[M]]) -> bool:
    """Whether a silent address is likely another address of a gateway that did answer.

    That is so if its whole IP family is silent, while as many gateways answer in the other.
    """
    family = [attempt for attempt in attempts if attempt.is_ipv6 == failed.is_ipv6]
    answered = sum(not attempt.unreachable for attempt in attempts)
    return all(attempt.unreachable for attempt in family) and answered >= len(family)
