"""Keeps generations in one table of a store that has records."""

from collections.abc import Collection, Mapping, Sequence

from infercache_backends.store import Records

TABLE = "generations"


class RecordedGenerations:
    """The GenerationStore of the disk and of Redis."""

    def __init__(self, records: Records) -> None:
        self.name = records.name
        self._records = records

    async def read(self, names: Sequence[str]) -> dict[str, bytes]:
        return await self._records.read(TABLE, names)

    async def write(self, values: Mapping[str, bytes]) -> None:
        await self._records.write(TABLE, values)

    async def create(self, values: Mapping[str, bytes]) -> dict[str, bytes]:
        return await self._records.create(TABLE, values)

    async def erase(self, names: Collection[str]) -> None:
        await self._records.erase(TABLE, names)

    async def erase_all_but(self, names: Collection[str]) -> None:
        if others := (await self._records.read(TABLE)).keys() - set(names):
            await self.erase(others)

    async def incarnation(self) -> bytes:
        return await self._records.incarnation(TABLE)
