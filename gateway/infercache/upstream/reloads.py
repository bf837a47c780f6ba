"""Polls the statistics of an upstream's replicas, to learn of reloads behind the gateway's back."""

import asyncio
import time
from collections.abc import Collection, Mapping

from infercache.protocol.status import Code
from infercache.telemetry.logs import log
from infercache.upstream.resets import Reading, ResetDetector
from infercache.upstream.survey import RefusedError, Surveyor, UnreachableError
from infercache_protos import inference

_DISTRUST_SECONDS = 3600.0


class ReloadWatch:
    """Feeds each replica's statistics to its own detector, and stops for a while if they flap."""

    def __init__(self, upstream: str) -> None:
        self.detectors: dict[str, ResetDetector] = {}
        """By replica's address. One outlives an outage, as a restart is a reload too."""
        self._upstream = upstream
        self._distrusted_until = 0.0
        self._warned_of_refusal = False

    def forget(self, models: Collection[str]) -> None:
        for detector in self.detectors.values():
            detector.forget(models)

    async def poll(self, surveyors: Mapping[str, Surveyor]) -> set[str]:
        """The models that some replica has reloaded."""
        if time.monotonic() < self._distrusted_until:
            return set()
        self.detectors = {each: self.detectors.get(each) or ResetDetector() for each in surveyors}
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
        replica = surveyor.replica
        if not (replica.reachable and surveyor.has_statistics):
            return set()
        answered = dict(replica.answered)
        request = inference.ModelStatisticsRequest()
        try:
            reply = await surveyor.ask(request, inference.ModelStatisticsResponse)
        except UnreachableError:
            return set()
        except RefusedError as refusal:
            surveyor.has_statistics = refusal.code is not Code.UNIMPLEMENTED
            if surveyor.has_statistics and not self._warned_of_refusal:
                await self._warn_unless_exiting(surveyor, refusal)
            return set()
        replica.restart_tally()
        readings = {
            (model.name, model.version): Reading(success.count, success.ns)
            for model in reply.model_stats
            for success in [model.inference_stats.success]
        }
        return self.detectors[replica.address].observe(readings, answered)

    async def _warn_unless_exiting(self, surveyor: Surveyor, refusal: RefusedError) -> None:
        try:
            await surveyor.confirm_running()
        except UnreachableError:
            return
        if self._warned_of_refusal:  # for another replica, meanwhile
            return
        self._warned_of_refusal = True
        log.warning(
            "statistics refused, so reloads may go unnoticed until verification",
            upstream=self._upstream,
            problem=str(refusal),
            hint="if they are restricted, set the header under the upstream's `metadata`",
        )
