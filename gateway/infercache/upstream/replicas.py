"""The replicas of one upstream: who they are now, and which one takes a call."""

import asyncio
import random
import socket
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Final, NamedTuple

import xxhash
from cachetools import LRUCache

from infercache.config.units import join_address, split_address
from infercache.protocol.status import Code, Metadata, Reply, RpcError, failure
from infercache.shared_counters import Placements
from infercache.telemetry.counters import Usage
from infercache.telemetry.logs import log
from infercache.transport.methods import MODEL_INFER
from infercache.upstream.calls import Lost
from infercache.upstream.prefixes.router import PrefixRouter, marks_of
from infercache.upstream.replica import Message, Replica

Resolver = Callable[[str], Awaitable[list[str]]]
"""From a host's name to its IP addresses. Raises OSError if it has none."""
NewReplica = Callable[[str, str], Replica]
"""Given its IP address, and the configured address that resolved to it."""

_RESOLVE_SECONDS: Final = 3.0
_PLACEMENTS: Final = 65536
_TURNED_AWAY: Final = (502, 503)


class Placement(NamedTuple):
    """Lets a caller choose a call's replica, and learn which one took it.

    An affinity overrules `choose`.
    """

    choose: Callable[[Sequence[Replica]], Replica] | None
    note: Callable[[Replica], None]
    on_answer: Callable[[Usage | None], None] | None = None
    """Is told when an engine has answered the call, and what it said of the prompt's tokens."""


def chosen_by(router: PrefixRouter, marks: list[int], replicas: Sequence[Replica]) -> Replica:
    """Returns the replica that a router chooses for a prompt with these marks."""
    address = router.choose(marks, {replica.address: replica.load for replica in replicas})
    return next(replica for replica in replicas if replica.address == address)


def _take_turn(usable: list[Replica]) -> list[Replica]:
    """Returns the replicas that do not sit out this turn, or failing that all, and counts it."""
    willing = [replica for replica in usable if not replica.turns_to_skip]
    if len(willing) < len(usable):
        for replica in usable:
            replica.turns_to_skip = max(0, replica.turns_to_skip - 1)
    return willing or usable


def _authorities(resolved: dict[str, list[str]]) -> dict[str, str]:
    """Maps each replica's address to the configured address that resolved to it."""
    return {ip: name for name, found in resolved.items() for ip in found}


async def resolve_by_dns(host: str) -> list[str]:
    """Returns a host's IP addresses. Raises OSError if it has none."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return sorted({str(info[4][0]) for info in found})


class Replicas:
    """Balances an upstream's calls over the addresses that its names resolve to."""

    def __init__(
        self,
        name: str,
        protocol: str,
        addresses: Sequence[str],
        new_replica: NewReplica,
        resolver: Resolver,
        shared: Placements | None,
    ) -> None:
        self.name = name
        self.all: list[Replica] = []
        self.see_callers_host = False
        """Whether they are sent the caller's own `Host`, and so may refuse a caller for it."""
        self.resolved: dict[str, list[str]] = {address: [] for address in addresses}
        """Each configured address, with those that it last resolved to."""
        self.new_replica = new_replica
        self._resolver = resolver
        self._prefer_ipv6 = False
        self._turn = 0
        self._router = PrefixRouter()
        self._placements: LRUCache[bytes, Replica] = LRUCache(_PLACEMENTS)
        self._shared = shared
        self._salt = f"{protocol} {name}".encode()
        self._departed: list[Replica] = []

    async def resolve(self) -> None:
        """Resolves each address again. A name that fails keeps its last addresses."""
        if self.all and not self.is_up:
            self._prefer_ipv6 = not self._prefer_ipv6
        await asyncio.gather(*map(self._resolve_one, self.resolved))
        self.follow(self.resolved)

    def follow(self, resolved: dict[str, list[str]]) -> None:
        """Makes `all` hold a replica for each address. A replica that left finishes its calls."""
        self.resolved = resolved
        known = {replica.address: replica for replica in self.all}
        self.all = [
            known.pop(address) if address in known else self.new_replica(address, authority)
            for address, authority in _authorities(resolved).items()
        ]
        self._departed += known.values()
        for replica in self._departed:
            replica.reachable = False
            if not replica.in_flight:
                replica.close()
        self._departed = [replica for replica in self._departed if replica.in_flight]

    def change_addresses(self, resolved: dict[str, list[str]], unchanged: Collection[str]) -> None:
        """Takes up a new list of configured addresses, each with what it resolves to.

        The replicas of the `unchanged` addresses stay. Any other is replaced even if its IP address
        is the same, as one ingress may lead to several servers by name or by path.
        """
        kept = {address: self.resolved[address] for address in unchanged}
        resolved = {address: kept.get(address) or found for address, found in resolved.items()}
        before, after = _authorities(self.resolved), _authorities(resolved)
        stays = {ip for ip, name in before.items() if name in kept and after.get(ip) == name}
        self._departed += [replica for replica in self.all if replica.address not in stays]
        self.all = [replica for replica in self.all if replica.address in stays]
        self.follow(resolved)

    @property
    def has_calls(self) -> bool:
        """Whether a call is in flight at any replica, even at one that has left."""
        return any(replica.in_flight for replica in (*self.all, *self._departed))

    @property
    def is_up(self) -> bool:
        """Whether any replica is known to answer."""
        return any(replica.reachable for replica in self.all)

    def usable(self) -> list[Replica]:
        """Returns the reachable replicas, or failing that all, so callers get the real error."""
        usable = [replica for replica in self.all if replica.reachable] or self.all
        if not self.resolved:
            problem = (
                f"this call goes to upstream {self.name!r}, which takes no gRPC; set upstreams."
                f"{self.name}.addresses, or name another `upstream` in the rule of the call's model"
            )
            raise RpcError(failure(Code.UNIMPLEMENTED, problem))
        if not usable:
            problem = f"upstream {self.name!r} has no address: its name does not resolve"
            raise RpcError(failure(Code.UNAVAILABLE, problem))
        return usable

    def pick(self, affinity: bytes | None = None, placement: Placement | None = None) -> Replica:
        """Returns the least busy replica, or the one that calls with this `affinity` stay on."""
        if placement is not None:
            choose = placement.choose if affinity is None else None
            replica = choose(_take_turn(self.usable())) if choose else self.pick(affinity)
            placement.note(replica)
            return replica
        if len(self.all) == 1 and affinity is None:
            return self.all[0]
        usable = self.usable()
        if affinity is not None:
            return self._placed(affinity, usable)
        self._turn = (self._turn + 1) % len(usable)
        in_turn = usable[self._turn :] + usable[: self._turn]
        return min(_take_turn(in_turn), key=lambda replica: replica.load)

    def pick_among(self, replicas: Sequence[Replica]) -> Replica:
        """Returns the least busy of these replicas, and a reachable one if there is any."""
        return min(replicas, key=lambda each: (not each.reachable, each.load))

    def by_prefix(self, prompt: bytes) -> Placement:
        """Returns the placement that sends a prompt where every other gateway would send it."""
        marks = marks_of(prompt)

        def choose(usable: Sequence[Replica]) -> Replica:
            return chosen_by(self._router, marks, usable)

        def note(replica: Replica) -> None:
            self._router.note(replica.address, marks, [each.address for each in self.usable()])

        return Placement(choose, note)

    def sample(self, most: int | None) -> list[Replica]:
        """Returns up to `most` reachable replicas: those that joined last, and others at random."""
        reachable = sorted((r for r in self.all if r.reachable), key=lambda r: -r.joined_at)
        if most is None or len(reachable) <= most:
            return reachable
        newest = most // 2
        return reachable[:newest] + random.sample(reachable[newest:], most - newest)

    def place(self, affinity: bytes, replica: Replica) -> None:
        """Sends calls with this `affinity` to `replica` from now on."""
        self._placements[digest := xxhash.xxh3_128_digest(affinity)] = replica
        if self._shared is not None:
            self._shared.place(self._salt + digest, replica.address)

    def at(self, address: str) -> Replica | None:
        """Returns the replica with this address, or None."""
        for replica in self.all:
            if replica.address == address:
                return replica
        return None

    async def connect(
        self, affinity: bytes | None = None, placement: Placement | None = None
    ) -> Replica:
        """Picks a replica and connects to it, passing over any that turn out to be dead."""
        while True:
            replica = self.pick(affinity, placement)
            try:
                await replica.connect()
            except RpcError:
                if replica.reachable or not self.is_up:
                    raise
            else:
                return replica

    async def call(
        self,
        message: Message,
        metadata: Metadata,
        timeout: float | None,
        method: str = MODEL_INFER,
        affinity: bytes | None = None,
        placement: Placement | None = None,
        repeatable: bool = False,
    ) -> tuple[Replica, Reply]:
        """Makes a unary call, and returns the replica that took it and the reply.

        The call moves on from a dead replica if it was never sent or, once, if it is `repeatable`.
        """
        tries, replica = len(self.all), self.pick(affinity, placement)
        while True:
            reply = await replica.call(message, metadata, timeout, method, repeatable=repeatable)
            tries -= 1
            if isinstance(reply, Lost):
                if reply.sent and not repeatable:
                    return replica, reply
                # Once only: it may be this request that kills replicas.
                repeatable = repeatable and not reply.sent
                if not reply.may_have_crossed_a_close and (tries <= 0 or not self.is_up):
                    return replica, reply
            elif repeatable and reply.http is not None and reply.http.status in _TURNED_AWAY:
                if not any(each.reachable and each is not replica for each in self.all):
                    return replica, reply
                reply.discard()
                # Other calls may have used up its turns, and a placement would choose it again.
                replica.turns_to_skip = max(1, replica.turns_to_skip)
                repeatable = False
            else:
                return replica, reply
            replica = self._pick_again(replica, affinity, placement)

    def _pick_again(
        self, failed: Replica, affinity: bytes | None, placement: Placement | None
    ) -> Replica:
        """Picks a replica for a call that one has failed: another, unless it must stay there."""
        others = [each for each in self.all if each.reachable and each is not failed]
        if affinity is not None or not others:
            return self.pick(affinity, placement)
        choose = None if placement is None else placement.choose
        replica = choose(others) if choose else min(others, key=lambda each: each.load)
        if placement is not None:
            placement.note(replica)
        return replica

    @property
    def have_stranded_calls(self) -> bool:
        """Whether calls are still on a replica that is out, while another takes new ones."""
        return any(not each.reachable and each.in_flight for each in self.all) and self.is_up

    def rescue_calls(self) -> None:
        """Moves calls off the replicas that have stopped answering, if another does answer."""
        if self.is_up:
            for replica in self.all:
                if not replica.reachable:
                    replica.give_up_calls()

    def close(self) -> None:
        for replica in (*self.all, *self._departed):
            replica.close()

    async def _resolve_one(self, address: str) -> None:
        host, port = split_address(address)
        try:
            async with asyncio.timeout(_RESOLVE_SECONDS):
                found = await self._resolver(host)
        except OSError as error:
            log.debug("name not resolved", upstream=self.name, host=host, error=str(error))
            return
        # One family at a time, or a dual-stack server would count as two replicas.
        family = [ip for ip in found if (":" in ip) == self._prefer_ipv6] or found
        self.resolved[address] = [join_address(ip, port) for ip in family]

    def _placed(self, affinity: bytes, usable: list[Replica]) -> Replica:
        """Returns the replica for an affinity, and remembers it.

        Hashing makes gateways agree, and the table keeps live work where it is.
        """
        digest = xxhash.xxh3_128_digest(affinity)
        replica = self._placements.get(digest)
        if self._shared is not None:
            address = self._shared.find(self._salt + digest, [each.address for each in self.all])
            replica = self.at(address) if address else replica
        # A replica that merely missed a poll still holds the state, so only a failed call moves it.
        if replica is None or not (
            replica in usable or (replica in self.all and replica.may_hold_state)
        ):
            replica = max(usable, key=lambda r: xxhash.xxh3_64_digest(digest + r.address.encode()))
        self.place(affinity, replica)
        return replica
