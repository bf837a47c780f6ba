"""What every store holds."""

from dataclasses import dataclass

from mypy_extensions import mypyc_attr

Fields = tuple[bytes, str, bytes, bytes, float, float, float, float]


@mypyc_attr(acyclic=True)
@dataclass(init=False)
class Entry:
    """One stored answer. Times are Unix seconds, so moving between stores never restarts them."""

    key: bytes
    group: str
    """What the entry is counted and swept under: the gateway uses the model's name."""
    generation: bytes
    """Entries of a group's earlier generations are dead, and wait only to be swept."""
    body: bytes
    created: float
    fresh_until: float
    keep_until: float
    """When the store may no longer return it; at or after `fresh_until`, and possibly infinite."""
    cost: float
    """Seconds that computing it again would take."""
    attached: int
    """Bytes that are held elsewhere in memory for as long as this is. They are never stored."""

    # Every hit makes one, and the compiler would leave a generated constructor interpreted.
    def __init__(
        self,
        key: bytes,
        group: str,
        generation: bytes,
        body: bytes,
        created: float,
        fresh_until: float,
        keep_until: float,
        cost: float,
        attached: int = 0,
    ) -> None:
        self.key = key
        self.group = group
        self.generation = generation
        self.body = body
        self.created = created
        self.fresh_until = fresh_until
        self.keep_until = keep_until
        self.cost = cost
        self.attached = attached

    def fields(self) -> Fields:
        """From which another process can make it again."""
        return (
            self.key,
            self.group,
            self.generation,
            self.body,
            self.created,
            self.fresh_until,
            self.keep_until,
            self.cost,
        )

    @property
    def size(self) -> int:
        """In bytes, less what a store spends on keeping it."""
        return len(self.key) + len(self.body) + self.attached
