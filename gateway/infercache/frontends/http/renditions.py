"""Keeps what is slow to write again for each hit: numbers as JSON, and compressed bodies."""

import asyncio
from collections.abc import Callable
from typing import Final

from xxhash import xxh3_64_intdigest

_MAX_BYTES: Final = 32 << 20
_MAX_SOURCE_BYTES: Final = 4 << 20
_ENTRY_BYTES: Final = 256
"""What Python spends on an entry, beside its contents."""
_SECONDS_KEPT: Final = 30


class Renditions:
    """Maps bytes from an answer to another form of them. It is for the event loop's thread only.

    A rendition is found by the very bytes that it was made from, so it can never be out of date, or
    reach a caller who was not being sent those bytes. Once full, it takes no more until it is
    emptied, as it is every `_SECONDS_KEPT`. Popular answers are then the first to come back.
    """

    def __init__(self) -> None:
        self.size = 0
        self.clearings = 0
        """How often it has been emptied. Work that began before a purge must not be kept after."""
        self._entries: dict[tuple[bytes, int], tuple[bytes, bytes]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def find(self, form: bytes, source: bytes) -> bytes | None:
        """Returns `source` in the named form, if that has been kept."""
        if len(source) > _MAX_SOURCE_BYTES:
            return None
        entry = self._entries.get((form, xxh3_64_intdigest(source)))
        return entry[1] if entry is not None and entry[0] == source else None

    def keep(self, form: bytes, source: bytes, rendition: bytes) -> None:
        """Keeps `source` in the named form, if there is room."""
        size = self.size + len(source) + len(rendition) + _ENTRY_BYTES
        if size > _MAX_BYTES or len(source) > _MAX_SOURCE_BYTES:
            return
        self._entries[form, xxh3_64_intdigest(source)] = source, rendition
        self.size = size
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SECONDS_KEPT, self.clear)

    def recall(self, form: bytes, source: bytes, render: Callable[[], bytes]) -> bytes:
        """Returns `source` in the named form, and calls `render` only if that was not kept."""
        rendition = self.find(form, source)
        if rendition is None:
            rendition = render()
            self.keep(form, source, rendition)
        return rendition

    def clear(self) -> None:
        """Drops every rendition."""
        if self._timer is not None:
            self._timer.cancel()
        self._entries, self.size, self._timer = {}, 0, None
        self.clearings += 1
