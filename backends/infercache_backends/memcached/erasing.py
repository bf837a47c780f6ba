"""Erases entries from one Memcached node, with their pieces and those of their earlier answers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import xxhash

from infercache_backends import frame
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.memcached.connection import delete_command
from infercache_backends.memcached.node import Node
from infercache_backends.memcached.pieces import PIECES, PIECES_MARK, piece_names

_ITEMS_PER_LISTING = 250_000
"""The most items held in memory at once.

A fuller node is listed once for each share of its keys.
"""
_BATCH_FRAMES = 100
_BATCH_BYTES = 4 << 20
_NAME = re.compile(rb"(?P<key>(?:[0-9a-f]{2})+)(?::(?P<checksum>[0-9a-f]{32}):\d+)?")
"""Matches what follows the prefix in the name of an entry, or of a piece."""


@dataclass(slots=True)
class _Frame:
    """The items that hold one answer. An item that only names pieces is a _Frame of its own."""

    key: bytes
    start: bytes
    """The name of the item that holds the frame's head, and so its group and generation."""
    names: list[bytes] = field(default_factory=list)
    item_bytes: int = 0


@dataclass
class NodeEraser:
    """Carries out one erasure on one node. Its coroutines raise StoreError."""

    _node: Node
    _prefix: bytes
    _erasure: Erasure
    _progress: Progress

    async def run(self) -> None:
        shares = (await self._node.stats()).get("curr_items", 0) // _ITEMS_PER_LISTING + 1
        for share in range(shares):
            for batch in _batches(await self._list(share, shares)):
                await self._erase(batch)

    async def _list(self, share: int, shares: int) -> list[_Frame]:
        """Returns the frames, in one share of the keys, that the erasure may cover."""
        frames: dict[bytes, _Frame] = {}

        def note(name: bytes, size: int) -> None:
            parts = _NAME.fullmatch(name, len(self._prefix))
            if parts is None or xxhash.xxh32_intdigest(parts["key"]) % shares != share:
                return
            if not self._erasure.may_cover(key := bytes.fromhex(parts["key"].decode())):
                self._progress.checked += 1
                return
            start = name[: parts.end("checksum")] + b":0" if parts["checksum"] else name
            found = frames.setdefault(start, _Frame(key, start))
            found.names.append(name)
            found.item_bytes = max(found.item_bytes, size)

        await self._node.list_items(self._prefix, note)
        return list(frames.values())

    async def _erase(self, batch: list[_Frame]) -> None:
        """Reads the head of each frame, and deletes the items of those that the erasure covers."""
        size = sum(each.item_bytes for each in batch)
        values = await self._node.get([each.start for each in batch], size)
        doomed = []
        for each in batch:
            value = values.get(each.start)
            is_entry = each.start == self._prefix + each.key.hex().encode()
            if is_entry and value is not None and value.startswith(PIECES_MARK):
                value = await self._first_piece(each.start, value)
            # What cannot be read may be anyone's answer, and can never be served.
            owner = value and frame.owner_in(value[: frame.LONGEST_HEAD])
            if not owner or self._erasure.covers(each.key, *owner):
                doomed += each.names
                self._progress.erased += is_entry and each.start in values
            self._progress.checked += len(each.names)
        await self._node.change([delete_command(name) for name in doomed])

    async def _first_piece(self, name: bytes, head: bytes) -> bytes | None:
        """Fetches the first piece that the item `head` names, or returns None if that is gone."""
        if len(head) != PIECES.size:
            return None
        _, count, size, checksum = PIECES.unpack(head)
        (first,) = piece_names(name, 1, checksum)
        return (await self._node.get([first], size // max(1, count - 1))).get(first)


def _batches(frames: list[_Frame]) -> Iterator[list[_Frame]]:
    """Splits frames into batches that are bounded in count and in bytes."""
    batch: list[_Frame] = []
    size = 0
    for each in frames:
        batch.append(each)
        size += each.item_bytes
        if len(batch) == _BATCH_FRAMES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
