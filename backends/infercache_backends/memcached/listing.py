"""Lists a Memcached server's items, with `lru_crawler metadump hash`.

That walks the hash table. Walking the LRU queues would miss the items that move meanwhile.
"""

import asyncio
import re
from collections.abc import Callable
from urllib.parse import quote_from_bytes, unquote_to_bytes

from infercache_backends.memcached.connection import Connection
from infercache_backends.store import StoreError

OnItem = Callable[[bytes, int], None]
"""A callback that takes an item's name and its size in bytes."""

_SILENCE_SECONDS = 60.0
"""How long the crawler may be silent, as it is while it skips expired items or awaits a resize."""
_BUSY = (b"BUSY", b"ERROR locked")
_LINES_AT_ONCE = 1000
_SIZE = re.compile(rb" size=(\d+)")


async def list_items(connection: Connection, prefix: bytes, on_item: OnItem) -> bool:
    """Reports each item whose name has this prefix. Returns False if the crawler is busy.

    It reads without a pause, because the crawler can hold up other clients while it waits for us.
    """
    start = b"key=" + quote_from_bytes(prefix, safe="").encode()

    async def read(reader: asyncio.StreamReader) -> bool:
        while True:
            async with asyncio.timeout(_SILENCE_SECONDS):
                for _ in range(_LINES_AT_ONCE):
                    if not (line := await reader.readuntil(b"\n")).startswith(b"key="):
                        return _is_complete(line.strip())
                    if line.startswith(start):
                        name = unquote_to_bytes(line.split()[0].removeprefix(b"key="))
                        on_item(name, int(size[1]) if (size := _SIZE.search(line)) else 0)
            await asyncio.sleep(0)  # lines that have already come are read without giving way

    return await connection.exchange([b"lru_crawler metadump hash\r\n"], read, None)


def _is_complete(last_line: bytes) -> bool:
    """Whether a listing ended in full, and not as busy. Raises StoreError if it was refused."""
    if last_line == b"END" or last_line.startswith(_BUSY):
        return last_line == b"END"
    raise StoreError(
        f"it refuses to list its keys: {last_line[:200].decode(errors='replace')}; allow "
        "`lru_crawler metadump hash` by starting it without -X and no_lru_crawler, or restart it"
    )
