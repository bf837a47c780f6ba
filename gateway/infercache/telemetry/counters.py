"""Plain integers that the request's path adds to, and that metrics read when scraped."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final, NamedTuple

from infercache.telemetry.durations import Durations
from infercache.telemetry.savings import Savings

OTHER_MODELS: Final = "(other)"
"""The label for names that the upstream does not serve, and for models past the limit."""
Label = tuple[str, str]
"""A call's status, and its reason or an empty string."""

_MAX_MODELS: Final = 2000
_MAX_VERSIONS: Final = 32
_MAX_SETS_BLAMED: Final = 32
_MAX_REPLICAS: Final = 256


class Culprit(StrEnum):
    """What keeps a model's calls from hitting."""

    HEADERS = "headers"
    CREDENTIALS = "credentials"
    FIELDS = "fields"  # of the request's body
    WHITE_SPACE = "white-space"
    RESPONSE_HEADERS = "response-headers"
    RESPONSE_FIELDS = "response-fields"
    RESPONSE_BODY = "response-body"  # its one name is a clause that says what is wrong
    INPUT = "input"  # fields that the answer changed with, which clears them of blame


Blame = tuple[Culprit, tuple[str, ...]]
"""A cause of misses, with the names of its headers or fields."""


class Usage(NamedTuple):
    """What an engine said of one call's prompt."""

    prompt_tokens: int
    cached_tokens: int | None
    """Those that its prefix cache held; None if it did not say."""


@dataclass(slots=True)
class ReuseCounts:
    """Counts prompt tokens, and those of them that an engine's prefix cache held."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    reports: int = 0
    """The calls that gave their cached tokens. Until one has, the share is unknown, not zero."""

    def add(self, usage: Usage) -> None:
        """Counts a call. One that gives no cached tokens had none, as some engines omit a zero."""
        self.prompt_tokens += usage.prompt_tokens
        if usage.cached_tokens is not None:
            self.cached_tokens += usage.cached_tokens
            self.reports += 1


@dataclass(slots=True)
class LookupCounts:
    """Cache lookups for one version of a model."""

    hits: int = 0
    misses: int = 0
    misses_served: int = 0
    """Misses that the upstream never saw: coalesced, stale or similar."""
    hit_seconds: float = 0.0
    miss_seconds: float = 0.0
    insert_seconds: float = 0.0
    answers_saved: int = 0
    seconds_saved: float = 0.0
    """The sum of the costs that the saved answers were stored with."""
    tokens_saved: int = 0
    """The prompt and output tokens of the chat answers that no engine had to make again."""


@dataclass(slots=True)
class ShadowCounts:
    """What a model under `cache: shadow` would have gained, and got wrong."""

    lookups: int = 0
    hits: int = 0
    differed: int = 0
    seconds_saved: float = 0.0


@dataclass(slots=True)
class SimilarCounts:
    """Counts the searches for similar answers: by request, or under `rows` by row."""

    lookups: int = 0
    unusable: int = 0
    served: int = 0
    audits: int = 0
    audits_differed: int = 0
    threshold: float = 0.0


@dataclass(slots=True)
class AskedCounts:
    """Counts all of a model's lookups, of which the trace holds a sample."""

    answers: int = 0
    rows: int = 0
    """The rows in batches that are cached whole."""
    watched: int = 0
    """The misses of a route whose bodies and responses were looked into."""


@dataclass(slots=True)
class ModelCounts:
    """All that is counted of one model."""

    number: int = 0
    """The number that stands for the model in this process's trace."""
    calls: defaultdict[Label, int] = field(default_factory=lambda: defaultdict(int))
    durations: defaultdict[Label, Durations] = field(default_factory=lambda: defaultdict(Durations))
    versions: dict[str, LookupCounts] = field(default_factory=dict)
    rows: int = 0
    rows_hit: int = 0
    rotations: Counter[str] = field(default_factory=Counter)
    verifications: Counter[str] = field(default_factory=Counter)
    similar: SimilarCounts = field(default_factory=SimilarCounts)
    shadow: ShadowCounts = field(default_factory=ShadowCounts)
    asked: AskedCounts = field(default_factory=AskedCounts)
    has_batches: bool = False
    has_no_rows: bool = False
    blamed: Counter[Blame] = field(default_factory=Counter)
    """The misses that are put down to each cause."""
    reuse: dict[str, ReuseCounts] = field(default_factory=dict)
    """By the address of the replica."""
    saved: Savings = field(default_factory=Savings)
    would_save: Savings = field(default_factory=Savings)

    def price(self, cost: float, is_final: bool) -> None:
        """Updates the model time saved, given the `cost` of one answer in seconds."""
        versions, shadow = self.versions.values(), self.shadow
        answers = sum(each.answers_saved for each in versions)
        self.saved.price(answers, sum(each.seconds_saved for each in versions), cost, is_final)
        self.would_save.price(shadow.hits, shadow.seconds_saved, cost, is_final)

    def blame(self, culprit: Culprit, names: tuple[str, ...], misses: int) -> None:
        """Counts misses against headers or fields, for a bounded number of sets of each kind."""
        blamed = self.blamed
        # Fields that have been blamed can always be cleared.
        is_known = (culprit, names) in blamed or (Culprit.FIELDS, names) in blamed
        if is_known or sum([each is culprit for each, _ in blamed]) < _MAX_SETS_BLAMED:
            blamed[culprit, names] += misses

    @property
    def tokens_saved(self) -> int:
        return sum([each.tokens_saved for each in self.versions.values()])

    def reuse_on(self, address: str) -> ReuseCounts:
        """Returns a replica's counts of prompt tokens. Replicas past the limit share one label."""
        if (counts := self.reuse.get(address)) is not None:
            return counts
        label = address if len(self.reuse) < _MAX_REPLICAS else OTHER_MODELS
        return self.reuse.setdefault(label, ReuseCounts())

    def known_reuse(self) -> dict[str, ReuseCounts]:
        """Returns the counts of each replica, or none if no replica reports cached tokens."""
        return self.reuse if any(each.reports for each in self.reuse.values()) else {}

    def calls_by_status(self) -> Counter[str]:
        calls: Counter[str] = Counter()
        for (status, _), count in self.calls.items():
            calls[status] += count
        return calls

    def version(self, version: str) -> LookupCounts:
        """Returns a version's counts. Versions past the limit share one label."""
        if version not in self.versions and len(self.versions) >= _MAX_VERSIONS:
            version = OTHER_MODELS
        return self.versions.setdefault(version, LookupCounts())


class Counters:
    """The counts of every model, under a bounded number of labels."""

    def __init__(self) -> None:
        self.models: dict[str, ModelCounts] = {}

    def model(self, name: str) -> ModelCounts:
        """Returns a model's counts. Models past the limit share one label."""
        if name not in self.models and len(self.models) >= _MAX_MODELS:
            name = OTHER_MODELS
        return self.models.setdefault(name, ModelCounts(len(self.models)))

    def lookups(self) -> list[tuple[str, str, LookupCounts]]:
        """Lists the lookup counts of every model and version."""
        return [
            (name, version, counts)
            for name, model in self.models.items()
            for version, counts in model.versions.items()
        ]


Totals = Callable[[], Awaitable[Counters]]
"""Gives the whole gateway's counters, brought up to date."""
