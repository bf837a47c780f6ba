"""How much other traffic each replica has had since it last saw each kept prefix."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from infercache.config.prefixes import Prefixes, Prompt
from infercache.upstream.prefixes.kept import Prefix


@dataclass(slots=True)
class Warmth:
    """Tells when one replica may be about to evict a prefix, from its traffic since it joined."""

    joined_at: float
    requests: int = 0
    tokens: int = 0
    seen_at: dict[Prefix, tuple[int, int]] = field(default_factory=dict)
    serves: set[Prefix] = field(default_factory=set)
    """Those that real requests have used here."""

    def note_request(self, prompt: Prompt, used: Collection[Prefix]) -> None:
        """Real use counts as a refresh. What follows a kept prefix still takes room."""
        self.requests += not used
        self.tokens += prompt.tokens - max((prefix.prompt.tokens for prefix in used), default=0)
        self.serves.update(used)
        for prefix in used:
            self.note_seen(prefix)

    def note_seen(self, prefix: Prefix) -> None:
        self.seen_at[prefix] = self.requests, self.tokens

    def threat(self, prefix: Prefix, settings: Prefixes) -> float:
        """1 or more once it is due for a refresh."""
        requests, tokens = self.seen_at[prefix]
        return max(
            (self.requests - requests) / settings.refresh_after_requests,
            (self.tokens - tokens) / settings.refresh_after_tokens,
        )

    def keep_only(self, kept: Iterable[Prefix]) -> None:
        self.seen_at = {prefix: self.seen_at[prefix] for prefix in kept if prefix in self.seen_at}
        self.serves &= self.seen_at.keys()
