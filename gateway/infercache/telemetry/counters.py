"""Plain integers that the request's path adds to, and that metrics read when scraped."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from infercache.telemetry.durations import Durations

OTHER_MODELS = "(other)"
"""The label for names that the upstream does not serve, and for models past the limit."""
_MAX_MODELS = 2000
_MAX_VERSIONS = 32


@dataclass(slots=True)
class LookupCounts:
    """Cache lookups for one version of a model."""

    hits: int = 0
    misses: int = 0
    spared: int = 0
    """Misses that were answered all the same, by another's fill or a stale entry."""
    hit_ns: int = 0
    miss_ns: int = 0
    insert_ns: int = 0
    seconds_saved: float = 0.0


@dataclass(slots=True)
class ShadowCounts:
    """What a model under `cache: shadow` would have gained, and got wrong."""

    lookups: int = 0
    hits: int = 0
    differed: int = 0
    seconds_saved: float = 0.0


@dataclass(slots=True)
class SimilarCounts:
    """By request, or under `rows` by row."""

    lookups: int = 0
    unusable: int = 0
    served: int = 0
    audits: int = 0
    audits_differed: int = 0
    threshold: float = 0.0


@dataclass(slots=True)
class ModelCounts:
    calls: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """By `label_of` their status and reason."""
    durations: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))
    """Under the same labels."""
    versions: dict[str, LookupCounts] = field(default_factory=dict)
    rows: int = 0
    rows_hit: int = 0
    rotations: Counter[str] = field(default_factory=Counter)
    verifications: Counter[str] = field(default_factory=Counter)
    similar: SimilarCounts = field(default_factory=SimilarCounts)
    shadow: ShadowCounts = field(default_factory=ShadowCounts)

    @property
    def seconds_saved(self) -> float:
        return sum(counts.seconds_saved for counts in self.versions.values())

    def count(self, label: str, seconds: float) -> None:
        self.calls[label] += 1
        self.durations[label].add(seconds)

    def version(self, version: str) -> LookupCounts:
        if version not in self.versions and len(self.versions) >= _MAX_VERSIONS:
            version = OTHER_MODELS
        return self.versions.setdefault(version, LookupCounts())


class Counters:
    def __init__(self) -> None:
        self.models: dict[str, ModelCounts] = {}

    def model(self, name: str) -> ModelCounts:
        if name not in self.models and len(self.models) >= _MAX_MODELS:
            name = OTHER_MODELS
        return self.models.setdefault(name, ModelCounts())

    def lookups(self) -> list[tuple[str, str, LookupCounts]]:
        return [
            (name, version, counts)
            for name, model in self.models.items()
            for version, counts in model.versions.items()
        ]
