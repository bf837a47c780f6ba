"""Which entries a store is to remove for good, and how it reports on that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

_STEM_BYTES = 16
"""The keys of one request begin with the same bytes, whatever their upstream's identity."""


@dataclass(frozen=True)
class Erasure:
    """The entries of `groups` that are retired or have one of `keys`; or else those with `tag`."""

    groups: frozenset[str] | None
    """None stands for all."""
    live: Mapping[str, bytes] = field(default_factory=dict)
    """The generation of each group that is not retired."""
    keys: frozenset[bytes] = frozenset()
    """An entry has one of these if the first 16 bytes of its key are the same."""
    tag: bytes = b""
    """What their keys end with."""

    def may_cover(self, key: bytes) -> bool:
        return key.endswith(self.tag)

    def covers(self, key: bytes, group: str, generation: bytes) -> bool:
        if self.groups is not None and group not in self.groups:
            return False
        if self.tag:
            return key.endswith(self.tag)
        return key[:_STEM_BYTES] in self._stems or generation != self.live.get(group)

    @cached_property
    def _stems(self) -> frozenset[bytes]:
        return frozenset(key[:_STEM_BYTES] for key in self.keys)


@dataclass
class Progress:
    """Of one store, in entries."""

    checked: int = 0
    total: int = 0
    """An estimate, or zero if the store cannot tell."""
    erased: int = 0
