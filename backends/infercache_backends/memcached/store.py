"""Stores entries in Memcached.

Each key belongs to one node, so a lost node costs only its share.
"""

import asyncio
import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence

import xxhash

from infercache_backends import frame
from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.memcached.connection import delete_command, store_command
from infercache_backends.memcached.erasing import NodeEraser
from infercache_backends.memcached.node import MemcachedOptions, Node
from infercache_backends.memcached.pieces import PIECES, PIECES_MARK, piece_names
from infercache_backends.store import Occupancy, StoreError

_LONGEST_LIFE_SECONDS = 30 * 86400
"""The longest expiry that is sent, because Memcached reads a larger number as a date."""
_USUAL_ITEM_LIMIT, _USUAL_MEMORY = 1 << 20, 64 << 20
_ITEM_OVERHEAD = 400
"""The bytes allowed for an item's key and header, which count against Memcached's item limit."""
_MAX_ENTRY_SHARE = 0.25
_MOST_PIECES = 1 << 16


class MemcachedStore:
    """A Store on Memcached nodes. A frame over the item limit is kept in pieces."""

    name = "memcached"

    def __init__(self, options: MemcachedOptions) -> None:
        self.nodes = [Node(*address, options) for address in sorted(set(options.nodes))]
        self.max_entry_size = int(_USUAL_MEMORY * _MAX_ENTRY_SHARE)
        self.occupancy = Occupancy()
        self.damaged = 0
        self._prefix = f"{options.prefix}e:".encode()
        self._piece_bytes: dict[Node, int] = {}

    async def open(self) -> None:
        """Checks the nodes, and raises StoreError unless at least one works.

        One is enough, as a gateway must be able to start while a node is down. An address that
        leads to several servers is a mistake in the settings, and so is refused.
        """
        probe = [store_command(b"set", self._prefix + b"probe", b"", 1)]

        async def problem_with(node: Node) -> str:
            try:
                await node.check_single_server()
                await self._item_limit_of(node)
                with contextlib.suppress(StoreError):  # a full server only costs hits
                    await node.change(probe)
            except StoreError as error:
                return f"{node.name}: {error}"
            return ""

        problems = await asyncio.gather(*map(problem_with, self.nodes))
        if mistakes := [p for p, node in zip(problems, self.nodes, strict=True) if node.is_several]:
            raise StoreError("; ".join(mistakes))
        if all(problems):
            raise StoreError("; ".join(problems))
        await self.tidy({}, 0.0)

    async def close(self) -> None:
        for node in self.nodes:
            node.close()

    def shard_of(self, key: bytes) -> str:
        return self._node_of(key).name

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]:
        found: dict[bytes, Entry] = {}
        for node, own in self._by_node(dict.fromkeys(keys)).items():
            values = await node.get(list(map(self._name, own)))
            for key in own:
                value = values.get(self._name(key))
                if value is not None and value.startswith(PIECES_MARK):
                    value = await self._join_pieces(node, key, value)
                entry = None if value is None else frame.decode(value, key)
                self.damaged += value is not None and entry is None
                if entry is not None and now < entry.keep_until:
                    found[key] = entry
        return [found.get(key) for key in keys]

    async def put_many(self, entries: Sequence[Entry], now: float) -> None:
        latest = {entry.key: entry for entry in entries}
        for node, keys in self._by_node(latest).items():
            size = await self._item_limit_of(node)
            commands = [each for key in keys for each in self._commands(latest[key], size, now)]
            try:
                await node.change(commands)
            except StoreError:
                del self._piece_bytes[node]  # it may have been started again with another limit
                raise

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        """Updates `occupancy`, which covers whole servers. Memcached expires entries by itself."""
        asked = (node.stats() for node in self.nodes if node.is_up)
        results = await asyncio.gather(*asked, return_exceptions=True)
        stats = [each for each in results if isinstance(each, dict)]
        names = ("curr_items", "bytes", "limit_maxbytes", "evictions")
        self.occupancy = Occupancy(*(sum(each.get(name, 0) for each in stats) for name in names))

    async def erase_entries(self, erasure: Erasure, progress: Progress) -> None:
        """Erases from every node that it can, and then raises StoreError naming the others."""

        async def problem_with(node: Node) -> str:
            try:
                await node.check_single_server()
                await NodeEraser(node, self._prefix, erasure, progress).run()
            except StoreError as error:
                return f"{node.name}: {error}"
            return ""

        progress.total = self.occupancy.entries
        problems = [await problem_with(node) for node in self.nodes]  # in turn, to bound memory
        if any(problems):
            raise StoreError("; ".join(filter(None, problems)))

    async def _item_limit_of(self, node: Node) -> int:
        """Returns the most bytes that one item can hold on this node."""
        if node not in self._piece_bytes:
            settings = await node.stats(b"settings")
            self.max_entry_size = int(settings.get("maxbytes", _USUAL_MEMORY) * _MAX_ENTRY_SHARE)
            limit = settings.get("item_size_max", _USUAL_ITEM_LIMIT)
            self._piece_bytes[node] = limit - _ITEM_OVERHEAD
        return self._piece_bytes[node]

    def _commands(self, entry: Entry, piece_bytes: int, now: float) -> list[bytes]:
        """Builds the commands that store an entry, or that delete it if it has expired."""
        name, life = self._name(entry.key), entry.keep_until - now
        if life <= 0:
            return [delete_command(name)]
        # A second more, as Memcached's clock ticks in seconds. The frame has the exact time.
        seconds = math.ceil(min(life + 1, _LONGEST_LIFE_SECONDS))
        if len(framed := frame.encode(entry)) <= piece_bytes:
            return [store_command(b"set", name, framed, seconds)]
        pieces = [framed[at : at + piece_bytes] for at in range(0, len(framed), piece_bytes)]
        head = PIECES.pack(PIECES_MARK, len(pieces), len(framed), framed[-16:])
        names = [*piece_names(name, len(pieces), framed[-16:]), name]
        return [
            store_command(b"set", *item, seconds)
            for item in zip(names, [*pieces, head], strict=True)
        ]

    async def _join_pieces(self, node: Node, key: bytes, head: bytes) -> bytes | None:
        """Fetches and joins the pieces that the item `head` names.

        Returns None if one is gone. A malformed `head` is returned as it is, so that it counts as a
        damaged frame.
        """
        if len(head) != PIECES.size or (fields := PIECES.unpack(head))[1] > _MOST_PIECES:
            return head
        _, count, size, checksum = fields
        names = piece_names(self._name(key), count, checksum)
        pieces = await node.get(names, size)
        return b"".join(pieces[name] for name in names) if pieces.keys() >= set(names) else None

    def _name(self, key: bytes) -> bytes:
        """Returns the Memcached key of an entry."""
        return self._prefix + key.hex().encode()

    def _node_of(self, key: bytes) -> Node:
        """Picks a key's node by rendezvous hashing, so a change of nodes moves few keys."""
        if len(self.nodes) == 1:
            return self.nodes[0]
        return max(self.nodes, key=lambda node: xxhash.xxh3_64_intdigest(key + node.name.encode()))

    def _by_node(self, keys: Iterable[bytes]) -> dict[Node, list[bytes]]:
        by_node: dict[Node, list[bytes]] = {}
        for key in keys:
            by_node.setdefault(self._node_of(key), []).append(key)
        return by_node
