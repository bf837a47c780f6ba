"""What each kind of store must do, and the words in which every store answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from math import inf
from typing import NamedTuple, Protocol

from infercache_backends.entry import Entry
from infercache_backends.erasure import Erasure, Progress


@dataclass(frozen=True, slots=True)
class Quota:
    """What one group may take of the local cache, and what others may not take from it."""

    max_entries: float = inf
    max_size: float = inf
    reserve: int = 0
    """Other groups may borrow it while it is unused, but cannot evict the group below it."""
    keep: bool = False
    """When full it refuses. It borrows no reserve, and evicts others only to fill its own."""


class Admission(Enum):
    """What a store did with an entry that it was offered."""

    STORED = "stored"
    TOO_LARGE = "too-large"
    FULL = "full"


class Usage(NamedTuple):
    """What a store, or one group in it, holds."""

    entries: int
    bytes: int


class Occupancy(NamedTuple):
    """How full a store is. What it cannot tell is zero."""

    entries: int = 0
    bytes: int = 0
    capacity: int = 0
    evictions: int = 0


class StoreError(Exception):
    """The store failed. The message is fit for a log: it holds no credential."""


class LocalCache(Protocol):
    """The local tier, as a request's path reads it. No call waits."""

    pinned: set[bytes]

    def get(self, key: bytes, now: float) -> Entry | None:
        """The entry, counted as used; None if it is absent, retired or past `keep_until`."""

    def get_many(self, keys: list[bytes], now: float) -> list[Entry | None]: ...

    def peek(self, key: bytes, now: float) -> Entry | None:
        """As `get`, but not counted as a use."""

    def uses(self, key: bytes) -> int: ...


class LocalCapacity(Protocol):
    """The local tier, as pins, quotas and sizing use it."""

    capacity: int
    used: int
    max_pin_share: float
    pins_only: bool

    @property
    def occupancy(self) -> Occupancy: ...

    def weight(self, size: int, attached: int = 0) -> int:
        """What an entry whose key and body have this size counts for against the budget."""

    def usage(self) -> dict[str, Usage]: ...

    def pin(self, key: bytes) -> None: ...

    def unpin(self, key: bytes, now: float) -> None: ...

    def set_quota(self, group: str, quota: Quota) -> None: ...

    def retire(self, group: str, live_generation: bytes | None) -> None: ...


class Store(Protocol):
    """Entries by key. Every coroutine raises StoreError when it fails, and nothing else."""

    name: str
    max_entry_size: int
    occupancy: Occupancy

    @property
    def damaged(self) -> int:
        """Entries that failed their checks, and so were misses."""

    async def open(self) -> None: ...

    def shard_of(self, key: bytes) -> str:
        """The part of the store that holds this key, where parts fail separately; or else ""."""

    async def get_many(self, keys: Sequence[bytes], now: float) -> list[Entry | None]: ...

    async def put_many(self, entries: Sequence[Entry], now: float) -> None: ...

    async def tidy(self, generations: Mapping[str, bytes], now: float) -> None:
        """A bounded share of housekeeping. `generations` has the live one of some groups."""

    async def erase_entries(self, erasure: Erasure, progress: Progress) -> None:
        """Removes them, and whatever earlier deletions have left of their bytes."""

    async def close(self) -> None: ...


class Notes(Protocol):
    """Small values that may be lost, by table and name."""

    name: str

    async def read(self, table: str, names: Sequence[str]) -> dict[str, bytes]:
        """Those that exist."""

    async def write(self, table: str, values: Mapping[str, bytes]) -> None: ...


class Records(Protocol):
    """Notes that are never evicted for room, and can be listed."""

    name: str

    async def read(self, table: str, names: Sequence[str] | None = None) -> dict[str, bytes]:
        """Those of `names` that exist, or the whole table."""

    async def write(self, table: str, values: Mapping[str, bytes]) -> None: ...

    async def create(self, table: str, values: Mapping[str, bytes]) -> dict[str, bytes]:
        """Writes those that do not exist, and returns what each holds now."""

    async def erase(self, table: str, names: Collection[str]) -> None: ...

    async def incarnation(self, table: str) -> bytes:
        """Changes whenever the table may have gone back in time, as on a restart or a failover."""


class Reading(NamedTuple):
    """Generations as a store has them now."""

    values: dict[str, bytes]
    incomplete: Collection[str] = ()
    """Those that some node lacks, and so may have lost a later one of."""
    is_conclusive: bool = True
    """False if a write could have gone wholly to nodes that did not answer."""


class GenerationStore(Protocol):
    """Each model's generation, by name. Unlike Records, it need not list, and may lose a value."""

    name: str

    async def read(self, names: Sequence[str]) -> Reading: ...

    async def write(self, values: Mapping[str, bytes]) -> None: ...

    async def create(self, values: Mapping[str, bytes]) -> dict[str, bytes]: ...

    async def erase(self, names: Collection[str]) -> None: ...

    async def erase_all_but(self, names: Collection[str]) -> None: ...

    async def erase_unused(self, in_use: Collection[str], now: float) -> None: ...

    async def incarnation(self) -> bytes: ...
