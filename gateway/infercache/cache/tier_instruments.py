"""The metrics of the tiers, and of what is pinned or shared in them."""

from collections.abc import Callable

from infercache.capacity.pinning import Pins
from infercache.coherence.persistence import Persistence
from infercache.telemetry.metrics import Metrics, Reading
from infercache_backends.store import Occupancy
from infercache_backends.tiers.breaker import Breaker
from infercache_backends.tiers.slow import SlowTier
from infercache_backends.tiers.stack import Tiers


def publish_tier_metrics(
    metrics: Metrics, tiers: Tiers, pins: Pins, persistence: Persistence | None
) -> None:
    def each(part: Callable[[Occupancy], int]) -> Reading:
        return lambda: [(part(held), {"tier": name}) for name, held in tiers.occupancy().items()]

    def slow(part: Callable[[SlowTier], int]) -> Reading:
        return lambda: [(part(tier), {"tier": tier.name}) for tier in tiers.slow]

    def breakers(part: Callable[[Breaker], int]) -> Reading:
        return lambda: [
            (part(breaker), {"tier": tier.name, "operation": operation})
            for tier in tiers.slow
            for operation, breaker in (("read", tier.reads), ("write", tier.writes))
        ]

    gauges: dict[str, tuple[str, Reading]] = {
        "tier_bytes": ("Bytes in use", each(lambda held: held.bytes)),
        "tier_capacity_bytes": ("The budget, or 0 if unknown", each(lambda held: held.capacity)),
        "tier_queued_bytes": ("Bytes waiting to be written", slow(lambda tier: tier.queued_bytes)),
        "tier_breaker_open": ("1 while it is passed over", breakers(lambda b: int(b.is_open))),
        "pins": ("Pinned requests", lambda: len(pins.held)),
        "pins_failing": (
            "Pins whose answer is not held",
            lambda: sum(bool(held.problem) for held in pins.held.values()),
        ),
        "pin_bytes": ("Bytes that pins hold", lambda: pins.used),
        "generations_unshared": (
            "1 while purges cannot be read from or written to the store",
            lambda: int(bool(persistence and persistence.generations.problem)),
        ),
    }
    counters: dict[str, tuple[str, Reading]] = {
        "tier_lookups": ("Lookups", slow(lambda tier: tier.lookups)),
        "tier_hits": ("Lookups that found an entry", slow(lambda tier: tier.hits)),
        "tier_errors": ("Batches that failed", breakers(lambda b: b.failures)),
        "tier_dropped_writes": ("Entries not written", slow(lambda tier: tier.dropped_writes)),
        "tier_damaged": ("Entries that failed their checks", slow(lambda t: t.store.damaged)),
    }
    for name, (description, read) in gauges.items():
        metrics.gauge(f"infercache_{name}", description, read)
    for name, (description, read) in counters.items():
        metrics.counter(f"infercache_{name}", description, read)
