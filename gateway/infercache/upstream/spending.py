"""Works out from Triton's statistics how much time each model has spent computing."""

from collections.abc import Iterable
from typing import NamedTuple

from infercache_protos import inference


class Spent(NamedTuple):
    """The compute time, calls and rows that one model's statistics gained between two polls."""

    seconds: float
    calls: int
    rows: int
    is_cold: bool
    """Whether the figures include the model's first call since it was loaded."""


class _Totals(NamedTuple):
    """The cumulative statistics of one model version."""

    ns: int = 0
    calls: int = 0
    rows: int = 0
    executions: int = 0


class Spending:
    """Tracks the compute time of each model on one replica, from poll to poll."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], _Totals] | None = None

    def since_last(
        self, statistics: Iterable[inference.ModelStatistics]
    ) -> list[tuple[str, Spent]]:
        """Returns each model's name with what it has spent since the last statistics.

        The first call returns nothing, because those totals cover unknown traffic.
        """
        last, self._last = self._last, {(m.name, m.version): _totals_of(m) for m in statistics}
        found = []
        for key, now in self._last.items() if last is not None else ():
            then = (last or {}).get(key, _Totals())
            then = then if now.calls >= then.calls else _Totals()  # it was reloaded
            ns, calls, rows, executions = (new - old for new, old in zip(now, then, strict=True))
            if min(ns, calls, executions) > 0:
                # Each call of a dynamic batch is charged the whole batch's time.
                seconds = ns / 1e9 * min(1.0, executions / calls)
                found.append((key[0], Spent(seconds, calls, rows, not then.calls)))
        return found


def _totals_of(model: inference.ModelStatistics) -> _Totals:
    each = model.inference_stats
    ns = each.compute_input.ns + each.compute_infer.ns + each.compute_output.ns
    return _Totals(ns, each.compute_infer.count, model.inference_count, model.execution_count)
