"""How long a model takes for one answer, apart from queues and cold starts.

Time saved and eviction both go by it. The upstream's statistics say it best. Without them, a call
that no other finished during has met no queue; and under load, the gaps between replies show it.
"""

from collections import deque
from typing import Final

from infercache.upstream.spending import Spent

_LATENCY_SMOOTHING: Final = 0.1
_REMEMBERED: Final = 256
"""About how many of the latest answers an estimate follows."""
_LONE_CALLS: Final = 9
_CALLS_TO_SETTLE: Final = 8


class Timing:
    """One model's estimates, in seconds for each answer: a whole request, or under `rows` a row."""

    def __init__(self) -> None:
        self.latency = 0.0
        """What callers wait, queues and all."""
        self.cost = 0.0
        """The model's own time."""
        self._calls = 0
        self._first_call = 0.0
        self._replied_at: dict[str, float] = {}
        self._lone: deque[float] = deque(maxlen=_LONE_CALLS)
        self._since_lone = 0
        self._by_gaps = self._by_calls = 0.0
        self._by_statistics = self._weight = 0.0
        self._cold: Spent | None = None
        self._cold_answers = 0

    @property
    def is_settled(self) -> bool:
        """Whether `cost` rests on the upstream's statistics, or on enough calls."""
        return self._weight > 0 or self._calls >= _CALLS_TO_SETTLE

    def note_latency(self, seconds: float) -> None:
        """Adds what a caller waited for one answer to the moving average."""
        self.latency += (seconds - self.latency) * (_LATENCY_SMOOTHING if self.latency else 1.0)

    def note_call(self, replica: str, sent: float, replied: float, answers: int) -> None:
        """Updates `cost` from one upstream call. Times are on the monotonic clock."""
        if len(self._replied_at) > _REMEMBERED:  # replicas come and go
            self._replied_at.clear()
        before = self._replied_at.get(replica, 0.0)
        self._replied_at[replica] = max(before, replied)
        seconds = max(0.0, replied - max(sent, before))
        self._calls += 1
        if self._calls == 1:
            self._first_call, self._by_calls = seconds, seconds / answers
        else:
            self._by_gaps += (seconds / answers - self._by_gaps) / min(self._calls - 1, _REMEMBERED)
            self._note_warm_call(seconds / answers, sent >= before)
        self._estimate()

    def note_statistics(self, spent: Spent, by_rows: bool) -> None:
        """Updates `cost` from the compute time that the upstream's statistics have gained."""
        if not (answers := spent.rows if by_rows else spent.calls):
            return
        if spent.is_cold:
            self._cold, self._cold_answers = spent, answers
        else:
            self._weight = min(self._weight, _REMEMBERED) + answers
            self._by_statistics += (
                (spent.seconds / answers - self._by_statistics) * answers / self._weight
            )
        self._estimate()

    def start_cold(self) -> None:
        """Restarts the estimate of `cost`, as the model has been loaded anew."""
        self._calls, self._weight, self._cold = 0, 0.0, None
        self._lone.clear()

    def _note_warm_call(self, seconds: float, is_lone: bool) -> None:
        """Notes a call after the first. `is_lone` is whether no other finished during it."""
        self._since_lone = 0 if is_lone else self._since_lone + 1
        if is_lone:
            self._lone.append(seconds)
            self._by_calls = sorted(self._lone)[(len(self._lone) - 1) // 2]
        elif not self._lone or self._since_lone > _REMEMBERED:
            self._by_calls = self._by_gaps

    def _estimate(self) -> None:
        """Sets `cost` from the best evidence: warm statistics, cold statistics, or else calls."""
        if self._weight:
            self.cost = self._by_statistics
        elif (cold := self._cold) is None:
            self.cost = self._by_calls
        else:
            # The first call as it was seen from here is taken out of the total.
            mean = cold.seconds / self._cold_answers
            rest = (cold.seconds - self._first_call) * cold.calls / max(1, cold.calls - 1)
            self.cost = min(mean, max(rest / self._cold_answers, self._by_calls))
