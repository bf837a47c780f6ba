"""Runs a simulation of the trace of lookups on demand, and turns its findings into hit ratios."""

import asyncio
import math
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import monotonic

from infercache.capacity.advice.simulation import Findings, Job, Misses, ModelSettings
from infercache.config.caches import LocalSettings
from infercache.models.table import ModelTable
from infercache.models.upkeep import quota_of
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Code, RpcError, failure
from infercache.telemetry.background import Background
from infercache.telemetry.counters import AskedCounts, Counters
from infercache.telemetry.trace import ROW_BIT, Lookups, Trace
from infercache_backends.store import LocalCapacity
from infercache_protos import admin

FEWEST_LOOKUPS = 1000
_FEWEST_ENTRIES = 100
"""The fewest entries that a scaled-down store must hold to stand for the real cache."""
_WINDOW_SECONDS = 86400.0
_PIECE = 4096
_LEAST_REST_SECONDS, _REST_PER_SECOND = 10.0, 20
_COMMAND = (sys.executable, "-P", "-m", "infercache.capacity.advice")


@dataclass
class Adviser:
    """Gives advice on the cache's size, TTLs and `rows`, by simulating the trace of lookups.

    The trace starts again each day. The last advice stands until the new trace is long enough.
    """

    _trace: Trace
    _counters: Counters
    _models: ModelTable
    _local: LocalCapacity
    _settings: LocalSettings
    _background: Background
    _clock: Callable[[], float]
    latest: admin.AdviseResponse = field(default_factory=admin.AdviseResponse)
    _asked_before: dict[str, AskedCounts] = field(default_factory=dict)
    _began: float | None = None
    _running: asyncio.Task[admin.AdviseResponse | None] | None = None
    _next_refresh_at: float = 0.0

    async def advise(self) -> admin.AdviseResponse:
        """Runs a simulation, and returns the advice. Concurrent calls share one simulation."""
        if (advice := await asyncio.shield(self._begin())) is None:
            raise RpcError(failure(Code.INTERNAL, "the simulation failed; see the gateway's log"))
        return advice

    def refresh_soon(self) -> None:
        """Starts a simulation in the background, unless one ran lately or the trace is short.

        The status page calls this, and its viewers must not keep a core busy.
        """
        if self._trace.count >= FEWEST_LOOKUPS and monotonic() >= self._next_refresh_at:
            self._begin()

    async def tend(self) -> None:
        """Starts the trace again if it is full or a day old, after taking advice from it."""
        now = self._clock()
        self._began = now if self._began is None else self._began
        if self._trace.is_full or now - self._began >= _WINDOW_SECONDS:
            if self._trace.count >= FEWEST_LOOKUPS:
                await asyncio.shield(self._begin())
            else:
                self.latest = admin.AdviseResponse()
            self._began, self._trace.count, self._trace.level = now, 0, 0
            self._asked_before = {n: replace(c.asked) for n, c in self._counters.models.items()}

    def _begin(self) -> asyncio.Task[admin.AdviseResponse | None]:
        """Returns the running simulation's task, and starts one if there is none."""
        if self._running is None or self._running.done():
            self._running = self._background.spawn(self._run())
        return self._running

    async def _run(self) -> admin.AdviseResponse | None:
        """Runs one simulation, and returns the advice that stands after it, or None on failure."""
        began = monotonic()
        try:
            job, asked = await self._job()
            if (findings := await _simulate_in_child(job)) is None:
                return None
        finally:
            rest = max(_LEAST_REST_SECONDS, _REST_PER_SECOND * (monotonic() - began))
            self._next_refresh_at = monotonic() + rest
        advice = admin.AdviseResponse(
            size=job.size, seconds_observed=findings.seconds, sampled_share=job.share
        )
        advice.smallest_sure_size = int(_FEWEST_ENTRIES * findings.mean_size / job.share) * (
            job.share < 1
        )
        for name, counts in sorted(asked.items()):
            number = self._counters.model(name).number
            _describe(advice.models.add(name=name), job, findings, number, counts)
            advice.models[-1].by_rows = self._is_by_rows(name)
        if self._supersedes_latest(advice):
            self.latest = advice
        self._fit_to_settings(self.latest)
        return self.latest

    def _fit_to_settings(self, advice: admin.AdviseResponse) -> None:
        """Puts today's settings in advice of any age, so that it offers nothing that is set."""
        advice.size = self._local.capacity
        for each in advice.models:
            if (model := self._models.known.get(each.name)) is not None:
                rule = model.policy.rule
                each.ttl = rule.ttl if math.isfinite(rule.ttl) else 0.0
                if rule.rows or model.trust.rows_depend:
                    each.ClearField("rows")

    def _supersedes_latest(self, advice: admin.AdviseResponse) -> bool:
        """Whether new advice should replace the advice from an earlier trace.

        It does if it rests on half as many lookups, or covers a new model. Traffic may never be as
        heavy again, so it also does after half a day.
        """
        if self._began is None or not self._asked_before:
            return True
        known = {model.name for model in self.latest.models}
        return (
            _lookups_in(advice) >= _lookups_in(self.latest) / 2
            or self._clock() - self._began >= _WINDOW_SECONDS / 2
            or any(model.is_enough and model.name not in known for model in advice.models)
        )

    async def _job(self) -> tuple[Job, dict[str, AskedCounts]]:
        """Returns the simulation's input, and each model's lookups since the trace began.

        The trace is copied a piece at a time, and again if it was halved meanwhile.
        """
        trace, level = self._trace, -1
        pieces: list[Lookups] = []
        while trace.level != level:
            level, pieces = trace.level, []
            while trace.level == level:
                pieces.append(trace.lookups(start := len(pieces) * _PIECE, start + _PIECE))
                if len(pieces[-1][0]) < _PIECE:
                    break
                await asyncio.sleep(0)
        asked, models = {}, {}
        for name, model in self._models.known.items():
            now, then = model.counts.asked, self._asked_before.get(name, AskedCounts())
            if now.answers > then.answers and self._counters.models.get(name) is model.counts:
                asked[name] = AskedCounts(now.answers - then.answers, now.rows - then.rows)
                rule = model.policy.rule
                models[model.counts.number] = ModelSettings(
                    rule.ttl, model.timing.cost, quota_of(rule)
                )
        size, share = self._local.capacity, self._settings.max_entry_share
        return Job(pieces, 0.5**level, size, share, models), asked

    def _is_by_rows(self, name: str) -> bool:
        """Whether the model is already cached by rows."""
        model = self._models.known.get(name)
        return bool(model and model.policy.by_rows and model.policy.bypass in (None, Reason.SHADOW))


async def _simulate_in_child(job: Job) -> Findings | None:
    """Runs a simulation in a child process. Returns its findings, or None if it failed."""
    with subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def exchange() -> bytes:
            return process.communicate(pickle.dumps(job))[0]

        try:
            printed = await asyncio.to_thread(exchange)
        finally:
            process.kill()
    return Findings(*pickle.loads(printed)) if process.returncode == 0 else None


def _lookups_in(advice: admin.AdviseResponse) -> int:
    return sum(model.lookups for model in advice.models)


def _describe(
    advice: admin.ModelAdvice, job: Job, findings: Findings, number: int, asked: AskedCounts
) -> None:
    """Fills in one model's advice from the simulation's findings."""

    def ratio(misses: Misses, kind: int = number, lookups: int = asked.answers) -> float:
        """Returns the hit ratio that the sampled misses imply for all of the model's lookups.

        Misses are scaled up, and not hits, because one popular key in or out of the sample moves
        only the hits.
        """
        return max(0.0, 1 - misses[kind] / job.share / lookups)

    model = job.models[number]
    every_answer = asked.answers * model.cost
    advice.lookups, advice.ceiling = asked.answers, ratio(findings.ceiling)
    advice.is_enough = (
        asked.answers >= FEWEST_LOOKUPS and findings.sampled[number] >= FEWEST_LOOKUPS / 4
    )
    for size, misses in findings.by_size.items():
        advice.by_size.add(
            size=size, hit_ratio=ratio(misses), seconds_saved=ratio(misses) * every_answer
        )
    for ttl, misses in findings.by_ttl.items():
        advice.by_ttl.add(
            ttl=ttl, hit_ratio=ratio(misses), seconds_saved=ratio(misses) * every_answer
        )
    if asked.rows and findings.sampled[number | ROW_BIT]:
        advice.rows.hit_ratio = ratio(findings.by_rows, number | ROW_BIT, asked.rows)
        advice.rows.seconds_saved = advice.rows.hit_ratio * every_answer
