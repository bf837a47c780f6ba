"""Counts the other traffic that a replica has had since it last saw each kept prefix."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from infercache.config.prefixes import TOKEN_BYTES, Prefixes, Prompt
from infercache.upstream.prefixes.kept import Framed


@dataclass(slots=True)
class Warmth:
    """Tells when one replica may be about to evict a prefix, from its traffic since it joined."""

    joined_at: float
    requests: int = 0
    tokens: int = 0
    seen_at: dict[Framed, tuple[int, int]] = field(default_factory=dict)
    """The values of `requests` and `tokens` when the replica last saw each prefix."""
    serves: set[Framed] = field(default_factory=set)
    """The prefixes that real requests have used on this replica."""

    def note_request(self, prompt: Prompt, used: Collection[Framed]) -> None:
        """Counts a real request, which refreshes the kept prefixes that it uses.

        The tokens after those prefixes still take room in the engine's cache.
        """
        self.requests += not used
        kept = max((len(prefix.prompt.data) + len(frame) for prefix, frame in used), default=0)
        self.tokens += max(0, prompt.tokens - math.ceil(kept / TOKEN_BYTES))
        self.serves.update(used)
        for prefix in used:
            self.note_seen(prefix)

    def note_seen(self, prefix: Framed) -> None:
        """Notes that the replica has just seen a prefix."""
        self.seen_at[prefix] = self.requests, self.tokens

    def eviction_risk(self, prefix: Framed, settings: Prefixes) -> float:
        """Returns the traffic since the prefix was seen, scaled so that a refresh is due at 1."""
        requests, tokens = self.seen_at[prefix]
        return max(
            (self.requests - requests) / settings.refresh_after_requests,
            (self.tokens - tokens) / settings.refresh_after_tokens,
        )

    def keep_only(self, kept: Iterable[Framed]) -> None:
        """Forgets the prefixes that are no longer kept."""
        self.seen_at = {prefix: self.seen_at[prefix] for prefix in kept if prefix in self.seen_at}
        self.serves &= self.seen_at.keys()
