"""Polls the statistics of an upstream's replicas, to find reloads that bypassed the gateway."""

import asyncio
import time
from collections.abc import Collection, Mapping

from infercache.telemetry.logs import log
from infercache.upstream.questions import RefusedError, UnreachableError
from infercache.upstream.resets import Reading, ResetDetector
from infercache.upstream.spending import Spending, Spent
from infercache.upstream.survey import Surveyor

_DISTRUST_SECONDS = 3600.0
_COUNTING_BACKENDS = ("", "onnxruntime", "openvino", "python", "pytorch", "tensorflow", "tensorrt")
"""The Triton backends that are known to report statistics. An ensemble's backend is ""."""


class ReloadWatch:
    """Feeds each replica's statistics to its own detector, and stops for a while if they flap."""

    def __init__(self, upstream: str) -> None:
        self.detectors: dict[str, ResetDetector] = {}
        """The detector for each address. It outlives an outage, as a restart is a reload too."""
        self.spent: list[tuple[str, Spent]] = []
        """The compute time that the last poll found for each model, on each replica."""
        self._spending: dict[str, Spending] = {}
        self._upstream = upstream
        self._distrusted_until = 0.0
        self._warned_of_refusal = False

    def forget(self, models: Collection[str]) -> None:
        """Keeps reloads of these models that the gateway already knows of from being reported."""
        for detector in self.detectors.values():
            detector.forget(models)

    async def poll(self, surveyors: Mapping[str, Surveyor]) -> set[str]:
        """Reads every replica's statistics, and returns the models that any has reloaded."""
        self.spent = []
        if time.monotonic() < self._distrusted_until:
            return set()
        self.detectors = {each: self.detectors.get(each) or ResetDetector() for each in surveyors}
        self._spending = {each: self._spending.get(each) or Spending() for each in surveyors}
        found = await asyncio.gather(*map(self._poll_one, surveyors.values()))
        if any(detector.flapping for detector in self.detectors.values()):
            self._distrusted_until, self.detectors = time.monotonic() + _DISTRUST_SECONDS, {}
            log.warning(
                "statistics flap, so reloads are left to verification for an hour",
                upstream=self._upstream,
                hint="give the replicas' own addresses, or a headless Service, not a balancer's",
            )
        return set().union(*found)

    async def _poll_one(self, surveyor: Surveyor) -> set[str]:
        """Reads one replica's statistics, and returns the models that it has reloaded."""
        replica = surveyor.replica
        if not replica.reachable:
            return set()
        answered = dict(replica.answered)
        try:
            statistics = await surveyor.statistics()
        except UnreachableError:
            replica.reachable = False
            return set()
        except RefusedError as refusal:
            if not (surveyor.questions.lacks("ModelStatistics") or self._warned_of_refusal):
                await self._warn_unless_exiting(surveyor, refusal)
            return set()
        replica.restart_tally()
        if spending := self._spending.get(replica.address):
            self.spent += spending.since_last(statistics)
        readings = {
            (model.name, model.version): Reading(success.count, success.ns)
            for model in statistics
            for success in [model.inference_stats.success]
        }
        custom = {
            name
            for name, model in surveyor.served.items()
            if model.config and model.config.backend not in _COUNTING_BACKENDS
        }
        return self.detectors[replica.address].observe(readings, answered, custom)

    async def _warn_unless_exiting(self, surveyor: Surveyor, refusal: RefusedError) -> None:
        """Warns once that statistics are refused, unless the replica is only shutting down."""
        try:
            await surveyor.confirm_running()
        except UnreachableError:
            return
        if self._warned_of_refusal:  # for another replica, meanwhile
            return
        self._warned_of_refusal, denied = True, refusal.is_denied
        log.warning(
            "statistics refused, so reloads may go unnoticed until verification",
            upstream=self._upstream,
            problem=str(refusal),
            **({"hint": "set the header under the upstream's `metadata`"} if denied else {}),
        )
