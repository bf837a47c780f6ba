"""How slow a model must be before the gateway lowers its mean latency."""

import math
import time
from dataclasses import dataclass
from statistics import median

ROUNDS = 200
SECONDS = 3.0


@dataclass(frozen=True)
class Costs:
    """In milliseconds, with nothing queued."""

    direct: float
    hit: float
    miss_overhead: float

    def break_even(self, hit_ratio):
        """The direct call's time D at which D = h * hit + (1 - h) * (D + miss_overhead)."""
        if not hit_ratio:
            return math.inf
        return self.hit + max(0.0, self.miss_overhead) * (1 - hit_ratio) / hit_ratio


async def measure(gateway, direct, traffic):
    """One call at a time, in turns, so that drift cancels. None if the gateway is not caching."""

    async def timed(target, message):
        start = time.perf_counter()
        status = await target.infer(message)
        return 1000 * (time.perf_counter() - start), status

    rounds, end = [], time.perf_counter() + SECONDS
    # The same request on both paths, since the model's time may depend on it.
    for message in (traffic.fresh() for _ in range(ROUNDS)):
        straight, _ = await timed(direct, message)
        miss, first = await timed(gateway, message)
        hit, second = await timed(gateway, message)
        if (first, second) == ("miss", "hit"):
            rounds.append((straight, hit, miss - straight))
        if time.perf_counter() > end:
            break
    return Costs(*map(median, zip(*rounds, strict=True))) if rounds else None
