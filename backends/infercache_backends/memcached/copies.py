"""Replicates generations and notes in Memcached, which may drop a value or bring an old one back.

Each is copied to every node. A write needs half of the nodes and a conclusive read more than half,
so the two always meet. Copies that disagree count as none: for a generation, that is a purge.
So does a generation that half of the nodes may lack, since deleting one is a purge too.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import xxhash

from infercache_backends.memcached.connection import delete_command, store_command
from infercache_backends.memcached.identity import SeveralNodesError
from infercache_backends.memcached.node import Node
from infercache_backends.store import Reading, StoreError

T = TypeVar("T")

_PAUSES = (0.05, 0.1)
"""The waits before rereading copies that disagree, as a write reaches nodes at different times."""
_GENERATIONS = "generations"
_ID_BYTES = 32
_MOST_LISTED = 16384


class _Comparison(NamedTuple):
    """The result of reading some keys from every node, and comparing the copies."""

    agreed: dict[bytes, bytes]
    incomplete: set[bytes]
    """The agreed keys that some node lacks."""
    disputed: set[bytes]
    is_conclusive: bool
    """Whether more than half of the nodes answered."""


class Copies:
    """Implements Notes by copying each value to every node.

    A node that has failed is skipped until it answers again.
    """

    name = "memcached"

    def __init__(self, nodes: Sequence[Node], prefix: str) -> None:
        self._nodes = nodes
        self._prefix = prefix

    def key(self, table: str, name: str) -> bytes:
        """Returns a note's Memcached key. The name is hashed, as keys are short and spaceless."""
        return f"{self._prefix}{table}:{xxhash.xxh3_128_hexdigest(name.encode())}".encode()

    async def read(self, table: str, names: Sequence[str]) -> dict[str, bytes]:
        keys = {self.key(table, name): name for name in names}
        return {keys[key]: value for key, value in (await self.find(list(keys))).agreed.items()}

    async def write(
        self, table: str, values: Mapping[str, bytes], *, is_purge: bool = False
    ) -> None:
        items = ((self.key(table, name), value) for name, value in values.items())
        await self.change([store_command(b"set", *item) for item in items], is_purge=is_purge)

    async def find(self, keys: Sequence[bytes], *, by_majority: bool = False) -> _Comparison:
        """Reads the keys from every node, and again after a pause if their copies disagree.

        With `by_majority`, a value that some node lacks is disputed unless most nodes hold it.
        """
        for pause in _PAUSES:
            if not (found := await self._find(keys, by_majority)).disputed:
                return found
            await asyncio.sleep(pause)
        return await self._find(keys, by_majority)

    async def change(self, commands: Sequence[bytes], *, is_purge: bool = False) -> None:
        """Runs the commands on every node. Raises StoreError unless half of the nodes did so.

        A node counts towards a purge only if its address has just been seen to lead to one server.
        """

        async def change_on(node: Node) -> None:
            if is_purge:
                await node.check_single_server()
            await node.change(commands)

        done = await self.on_each(change_on)
        if 2 * len(done) < len(self._nodes):
            problems = [f"only {len(done)} of its {len(self._nodes)} nodes answer"]
            problems += [f"{n.name}: {SeveralNodesError()}" for n in self._nodes if n.is_several]
            raise StoreError("; ".join(problems))

    async def create(self, values: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Stores the values whose keys are absent, and returns what each key holds now.

        The first node that answers decides between competing gateways, and the other nodes copy it.
        """
        first, *_ = self._nodes_to_ask()
        await first.change([store_command(b"add", *item) for item in values.items()])
        held = {**values, **await first.get(list(values))}
        await self.change([store_command(b"add", *item) for item in held.items()])
        return held

    async def on_each(self, work: Callable[[Node], Awaitable[T]]) -> list[T]:
        """Runs `work` on the nodes at once, and returns the results of those that answer.

        Raises StoreError if none does.
        """
        nodes, results, problems = self._nodes_to_ask(), [], []
        outcomes = await asyncio.gather(*map(work, nodes), return_exceptions=True)
        for node, outcome in zip(nodes, outcomes, strict=True):
            if isinstance(outcome, StoreError):
                problems.append(f"{node.name}: {outcome}")
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                results.append(outcome)
        if not results:
            raise StoreError("; ".join(problems))
        return results

    async def _find(self, keys: Sequence[bytes], by_majority: bool) -> _Comparison:
        """Reads the keys from every node once, and compares the copies."""
        answers = await self.on_each(lambda node: node.get(keys))
        found = _Comparison({}, set(), set(), 2 * len(answers) > len(self._nodes))
        for key in set().union(*answers):
            copies = [answer[key] for answer in answers if key in answer]
            may_be_deleted = len(copies) < len(answers) and 2 * len(copies) <= len(self._nodes)
            if len(set(copies)) > 1 or (by_majority and may_be_deleted):
                found.disputed.add(key)
                continue
            found.agreed[key] = copies[0]
            if len(copies) < len(answers):
                found.incomplete.add(key)
        return found

    def _nodes_to_ask(self) -> Sequence[Node]:
        """Returns the nodes that are up, and probes the others. If none is up, returns all."""
        if not (up := [node for node in self._nodes if node.is_up]):
            return self._nodes
        for node in self._nodes:
            node.probe_if_down()
        return up


class CopiedGenerations:
    """A GenerationStore on top of Copies.

    Listing a node's items is slow, so one more item lists the generations' keys.
    """

    name = "memcached"

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._list_key = copies.key(f"{_GENERATIONS}-list", "")

    async def read(self, names: Sequence[str]) -> Reading:
        """Reads the generations, and deletes those whose copies disagree."""
        keys = {self._key(name): name for name in names}
        found = await self._copies.find(list(keys), by_majority=True)
        with contextlib.suppress(StoreError):  # the next read tries again
            if found.disputed:
                await self._copies.change(list(map(delete_command, found.disputed)))
            await self._keep_listed({key[-_ID_BYTES:] for key in found.agreed})
        values = {keys[key]: value for key, value in found.agreed.items()}
        return Reading(values, {keys[key] for key in found.incomplete}, found.is_conclusive)

    async def write(self, values: Mapping[str, bytes]) -> None:
        await self._copies.write(_GENERATIONS, values, is_purge=True)

    async def create(self, values: Mapping[str, bytes]) -> dict[str, bytes]:
        held = await self._copies.create({self._key(name): value for name, value in values.items()})
        with contextlib.suppress(StoreError):
            await self._keep_listed({key[-_ID_BYTES:] for key in held})
        return {name: held[self._key(name)] for name in values}

    async def erase(self, names: Collection[str]) -> None:
        await self._copies.change(
            [delete_command(self._key(name)) for name in names], is_purge=True
        )

    async def erase_all_but(self, names: Collection[str]) -> None:
        start, ours = self._key("")[:-_ID_BYTES], {self._key(name)[-_ID_BYTES:] for name in names}
        others = set().union(*await self._lists()) - ours
        await self._copies.change([delete_command(start + each) for each in others], is_purge=True)

    async def erase_unused(self, in_use: Collection[str], now: float) -> None:
        """Does nothing, because Memcached evicts unused generations by itself."""

    async def incarnation(self) -> bytes:
        """Returns a constant, because a restarted node comes back empty, which `read` shows."""
        return b""

    def _key(self, name: str) -> bytes:
        return self._copies.key(_GENERATIONS, name)

    async def _lists(self) -> list[set[bytes]]:
        """Returns each node's list of the generations that exist, as hashes of their names."""
        answers = await self._copies.on_each(lambda node: node.get([self._list_key]))
        listed = (answer.get(self._list_key, b"1").split() for answer in answers)
        return [
            set(filter(bytes.isalnum, ids[1:])) if ids[:1] == [b"1"] else set() for ids in listed
        ]

    async def _keep_listed(self, ids: set[bytes]) -> None:
        """Adds these ids to the list of generations, if any node's list lacks some.

        Each gateway does this for its own ids on every poll, so a lost update lasts one poll.
        """
        lists = await self._lists()
        if not all(ids <= each for each in lists):
            listed = every if len(every := ids.union(*lists)) <= _MOST_LISTED else ids
            value = b" ".join([b"1", *sorted(listed)])  # the version comes first
            await self._copies.change([store_command(b"set", self._list_key, value)])
