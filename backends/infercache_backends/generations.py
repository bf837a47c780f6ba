"""Keeps generations in one table of a store that has records."""

import struct
from collections.abc import Collection, Mapping, Sequence

from infercache_backends.store import Reading, Records

TABLE = "generations"
USES_TABLE = "generation-uses"
UNUSED_SECONDS = 30 * 86400
_USE = struct.Struct("<Bd")  # version, and when a gateway last had the model
_USE_VERSION = 1


class RecordedGenerations:
    """A GenerationStore on top of Records, as used by the disk and Redis tiers."""

    def __init__(self, records: Records) -> None:
        self.name = records.name
        self._records = records

    async def read(self, names: Sequence[str]) -> Reading:
        return Reading(await self._records.read(TABLE, names))

    async def write(self, values: Mapping[str, bytes]) -> None:
        await self._records.write(TABLE, values)

    async def create(self, values: Mapping[str, bytes]) -> dict[str, bytes]:
        return await self._records.create(TABLE, values)

    async def erase(self, names: Collection[str]) -> None:
        await self._records.erase(TABLE, names)

    async def erase_all_but(self, names: Collection[str]) -> None:
        if others := (await self._records.read(TABLE)).keys() - set(names):
            await self.erase(others)

    async def erase_unused(self, in_use: Collection[str], now: float) -> None:
        """Marks `in_use` as used now, and erases generations that no gateway used for a month."""
        stored, uses = await self._records.read(TABLE), await self._records.read(USES_TABLE)
        others = stored.keys() - set(in_use)
        ages = {name: age for name in others if (age := _age(uses.get(name), now)) is not None}
        unused = {name for name, age in ages.items() if age > UNUSED_SECONDS}
        if unused:
            await self.erase(unused)
        if orphans := uses.keys() - (stored.keys() - unused):
            await self._records.erase(USES_TABLE, orphans)
        # An older release recorded no uses, so a generation without one is counted from now.
        if noted := stored.keys() - ages.keys():
            use = _USE.pack(_USE_VERSION, now)
            await self._records.write(USES_TABLE, dict.fromkeys(noted, use))

    async def incarnation(self) -> bytes:
        return await self._records.incarnation(TABLE)


def _age(use: bytes | None, now: float) -> float | None:
    """Returns the seconds since a recorded use, or None if the record is absent or unreadable."""
    if use is None or len(use) != _USE.size or use[0] != _USE_VERSION:
        return None
    return now - float(_USE.unpack(use)[1])
