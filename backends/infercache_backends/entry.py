"""Defines `Entry`, the unit that every store holds."""

from dataclasses import dataclass

from mypy_extensions import mypyc_attr

Fields = tuple[bytes, str, bytes, bytes, float, float, float, float]


@mypyc_attr(acyclic=True)
@dataclass(init=False)
class Entry:
    """One stored answer. Times are Unix seconds, so moving between stores never restarts them."""

    key: bytes
    group: str
    """The name that the entry is counted and swept under. The gateway uses the model's name."""
    generation: bytes
    """The group's generation when the entry was made. Entries of earlier ones are dead."""
    body: bytes
    created: float
    fresh_until: float
    keep_until: float
    """When stores stop returning the entry: at or after `fresh_until`, and possibly infinite."""
    cost: float
    """The seconds that computing the answer again would take."""
    attached: int
    """The bytes held elsewhere in memory for this entry, such as a vector.

    They are never stored.
    """

    # Every hit makes an Entry, and the compiler would leave a generated constructor interpreted.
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
        """Returns the arguments from which another process can rebuild the entry."""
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
        """The entry's size in bytes, without the overhead of the store that holds it."""
        return len(self.key) + len(self.body) + self.attached
