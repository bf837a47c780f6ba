"""Notes each lookup in the trace from which `advise` simulates other sizes, TTLs and rows."""

from collections.abc import Callable
from typing import Final

from infercache.cache.plan import Query
from infercache.cache.route_watch import RouteWatch
from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.request import UnsplittableError
from infercache.telemetry.trace import ROW_BIT, Trace

_LARGEST_TO_CUT: Final = 1 << 20
_ROW_ENVELOPE_BYTES: Final = 40
_UNKNOWN_BYTES: Final = 4096
_ASKED_UPSTREAM: Final = (Status.MISS, Status.BYPASS)
_STORABLE: Final = (None, Reason.SHADOW, Reason.FULL, Reason.TOO_LARGE, Reason.RETIRED)


class Recorder:
    """Adds a call's keys to the trace; and for a batch that is cached whole, its rows' keys too.

    Only a miss is cut into rows, as a hit's would all have hit. A route's misses are also shown
    to the watch that finds their causes.
    """

    def __init__(self, trace: Trace, clock: Callable[[], float]) -> None:
        self._trace = trace
        self._clock = clock
        self._watch = RouteWatch()

    def note(self, query: Query, outcome: Outcome) -> None:
        """Adds a call's keys to the trace, with the size of its reply, unless it failed."""
        if outcome.failed:
            return
        counts, keys = query.model.counts, query.keys
        size = _size_of(outcome) if outcome.reason in _STORABLE else 0
        counts.asked.answers += len(keys)
        self._add(keys, counts.number, size)
        if query.batch is None and not counts.has_no_rows:
            self._note_rows(query, outcome, size)
        if (
            outcome.http is not None
            and outcome.status in _ASKED_UPSTREAM
            and not outcome.answers_saved
        ):
            self._watch.note_miss(query, outcome)

    def _add(self, keys: list[bytes], model: int, size: int) -> None:
        """Traces those of the keys that are sampled. They share `size` bytes equally."""
        each, now = size // len(keys) + _ROW_ENVELOPE_BYTES if size and len(keys) > 1 else size, 0.0
        for key in keys:
            if (mark := self._trace.mark(key, model)) >= 0:
                now = now or self._clock()
                self._trace.add(mark, each, now)

    def _note_rows(self, query: Query, outcome: Outcome, size: int) -> None:
        """Traces the rows of a batch that is cached whole, so that `advise` can try `rows`."""
        counts, request = query.model.counts, query.request
        rows = request.rows
        if rows < 2 and not counts.has_batches:
            return
        if outcome.status in (Status.HIT, Status.COALESCED) or outcome.answers_saved:
            counts.asked.rows += rows if counts.has_batches else 0
            return
        facts = query.model.policy.facts
        try:
            is_cut = facts is not None and facts.max_batch_size != 0
            if not is_cut or request.size > _LARGEST_TO_CUT or query.api.rows_in(request) is None:
                raise UnsplittableError
            batch = query.api.batch(request)
            if size and not counts.has_batches:
                batch.check_reply(outcome.body)
        except UnsplittableError:
            counts.has_no_rows = not counts.has_batches
            return
        if size:
            counts.has_batches = True
            counts.asked.rows += batch.size
            self._add(
                batch.keys(query.version.keyspace, query.call.keyed), counts.number | ROW_BIT, size
            )


def _size_of(outcome: Outcome) -> int:
    """Returns a reply's size. One that is still arriving, at no stated length, counts as small."""
    if outcome.pieces is not None:
        return sum([len(piece) for piece in outcome.pieces])
    if outcome.http is None:
        return len(outcome.body)
    return outcome.http.length or len(outcome.http.body) or _UNKNOWN_BYTES
