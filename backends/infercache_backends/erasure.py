"""Describes which entries a store must remove for good, and how far the store has got."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

_KEY_PREFIX_BYTES = 16
"""The keys of one request begin with the same bytes, whatever their upstream's identity."""


@dataclass(frozen=True)
class Erasure:
    """Selects the entries to erase.

    With a `tag`, these are the entries of `groups` whose keys end with the tag. Without, they are
    the entries of `groups` that are retired or match one of `keys`.
    """

    groups: frozenset[str] | None
    """The groups to erase from, or None for all groups."""
    live: Mapping[str, bytes] = field(default_factory=dict)
    """The current generation of each group. Entries of any other generation are retired."""
    keys: frozenset[bytes] = frozenset()
    """Keys to erase. An entry matches if the first 16 bytes of its key are the same."""
    tag: bytes = b""
    """The suffix of the keys to erase."""

    def may_cover(self, key: bytes) -> bool:
        """Whether an entry with this key could be selected, judging by the key alone."""
        return key.endswith(self.tag)

    def covers(self, key: bytes, group: str, generation: bytes) -> bool:
        """Whether this entry is to be erased."""
        if self.groups is not None and group not in self.groups:
            return False
        if self.tag:
            return key.endswith(self.tag)
        return key[:_KEY_PREFIX_BYTES] in self._key_prefixes or generation != self.live.get(group)

    @cached_property
    def _key_prefixes(self) -> frozenset[bytes]:
        return frozenset(key[:_KEY_PREFIX_BYTES] for key in self.keys)


@dataclass
class Progress:
    """Counts the entries that an erasure has checked and erased in one store."""

    checked: int = 0
    total: int = 0
    """An estimate of the entries to check, or zero if the store cannot tell."""
    erased: int = 0
