"""The models that one upstream serves, kept current in the background and through outages."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection

from infercache.config.rules import for_replay, rule_for
from infercache.config.settings import Rule, Settings
from infercache.errors import ConfigError
from infercache.protocol.status import Metadata
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.upstream.facts import ModelFacts, derive_facts
from infercache.upstream.index import Index
from infercache.upstream.offline import NoReplicas
from infercache.upstream.questions import Questions, UnreachableError
from infercache.upstream.record import CatalogRecord
from infercache.upstream.reloads import ReloadWatch
from infercache.upstream.replica import Fault, Replica
from infercache.upstream.replicas import NewReplica, Replicas
from infercache.upstream.spending import Spent
from infercache.upstream.survey import Surveyor

_LOOKUP_BURST = 32
_LOOKUPS_PER_SECOND = 4.0
_MAX_NAME_LENGTH = 512
_LEAVING_SECONDS = 1.0


class Watcher:
    """Tells a catalog which models matter, and is told what the catalog finds.

    A worker's catalogs are never polled, and call none of this.
    """

    def named_models(self, upstream: str) -> Collection[str]:
        """Returns the models to ask about in every refresh, for servers that cannot list them."""
        return ()

    def busy_models(self, upstream: str) -> Collection[str]:
        """Returns the models called since this was last asked, and the models that they call."""
        return ()

    def catalog_changed(self) -> None:
        """Is told that the models served, or their versions or configs, have changed."""

    def models_reloaded(self, catalog: "Catalog", names: Collection[str]) -> None:
        """Is told that statistics show these models to have been reloaded or unloaded."""

    def server_restarted(self, catalog: "Catalog") -> None:
        """Is told that a replica which keeps no statistics is, or may be, a new process."""

    def time_spent(self, catalog: "Catalog", model: str, spent: Spent) -> None:
        """Is told how long a model has computed since the last poll."""

    def replicas_may_differ(self, catalog: "Catalog", names: Collection[str] | None) -> None:
        """Is told that replicas may now disagree about these models, or with None about any."""


class Catalog:
    """Surveys an upstream's replicas, and merges what they serve."""

    discovers_models = True
    """False if the server cannot be asked, so that the settings declare its models."""

    def __init__(
        self,
        replicas: Replicas,
        read_metadata: Callable[[], Metadata],
        watcher: Watcher,
        period: float,
    ) -> None:
        """Makes an empty catalog. `period` is the seconds between polls."""
        self.replicas = replicas
        self.models: dict[str, ModelFacts] = {}
        self.has_addresses = bool(replicas.resolved)
        """False for the gRPC side of an upstream that has only urls, which serves no model."""
        self.loaded = not self.has_addresses
        self.is_triton = False
        self.server_name = ""
        """What its replicas call themselves, once one has answered."""
        self.server_metadata = b""
        self.is_restored = False
        """Whether it is loaded only from a store, and the upstream has yet to answer."""
        self.problem = ""
        """Why no replica answers, if none does."""
        self.reloads = ReloadWatch(replicas.name)
        self.metadata = read_metadata()
        """For the gateway's own calls."""
        self._read_metadata = read_metadata
        self._watcher = watcher
        self._period = period
        self._surveyors: dict[Replica, Surveyor] = {}
        self._reports: object = None
        self._asked: set[str] = set()
        self._background = Background()
        self.refreshing = asyncio.Lock()
        """Held during each refresh, and by a reload that is about to change the replicas."""
        self._next_refresh: asyncio.Task[None] | None = None
        self._allowance = float(_LOOKUP_BURST)
        self._allowance_at = time.monotonic()

    async def refresh(self) -> None:
        """Surveys the replicas, in a refresh that begins after this call. Callers share one."""
        if not self.has_addresses or isinstance(self.replicas, NoReplicas):
            return
        if self._next_refresh is None:
            self._next_refresh = self._background.spawn(self._refresh_in_turn())
        await asyncio.shield(self._next_refresh)

    async def refresh_fully(self) -> None:
        """Refreshes, and waits for each replica's index however slow it is."""
        await self.refresh()
        await asyncio.gather(*(each.index.settle() for each in self._surveyors.values()))
        if any(each.is_behind_its_index for each in self._surveyors.values()):
            await self.refresh()

    @property
    def withheld(self) -> dict[str, bool]:
        """The RPCs that some replica does not answer, each with whether credentials would help."""
        refusals = (each.questions.withheld.items() for each in self._surveyors.values())
        return {method: refusal.is_denied for each in refusals for method, refusal in each}

    def cached_by_triton(self) -> list[str]:
        """Lists the models that Triton's own cache may hold. Only traffic shows that it is off."""
        if any(each.runs_without_a_cache for each in self._surveyors.values()):
            return []
        return sorted(name for name, facts in self.models.items() if facts.opted_in)

    async def poll(self) -> None:
        """Does one round of background work: reads statistics, and refreshes the catalog."""
        with contextlib.suppress(ConfigError):  # a file that is being replaced keeps its last value
            self.metadata = self._read_metadata()
        busy = self._watcher.busy_models(self.replicas.name)
        for surveyor in self._surveyors.values():
            surveyor.tick(busy)
        await self.poll_statistics()
        self.replicas.rescue_calls()  # now, as the refresh waits for a frozen replica again
        await self.refresh()

    async def poll_statistics(self) -> None:
        """Reads the replicas' statistics, and reports reloads and compute time to the watcher."""
        surveyors = {replica.address: surveyor for replica, surveyor in self._surveyors.items()}
        if reloaded := await self.reloads.poll(surveyors):
            self._watcher.models_reloaded(self, reloaded)
            self._expect_change(reloaded)
        for name, spent in self.reloads.spent:
            self._watcher.time_spent(self, name, spent)

    async def refresh_after_load(self, names: Collection[str]) -> None:
        """Describes these models again after a load, which statistics must not report twice."""
        self.reloads.forget(names)
        for replica in self.replicas.all:
            replica.forget_tally(names)
        self._expect_change(names)
        await self.refresh()

    async def look_up(self, name: str) -> None:
        """Refreshes for a model that the catalog lacks. Invented names cannot raise the rate."""
        if self.problem or not _can_name_a_model(name):
            return
        if name not in self._asked:
            now = time.monotonic()
            earned = (now - self._allowance_at) * _LOOKUPS_PER_SECOND
            self._allowance, self._allowance_at = min(_LOOKUP_BURST, self._allowance + earned), now
            if self._allowance < 1:
                return
            self._allowance -= 1
            self._asked.add(name)
        await self.refresh()

    def note_served(self, name: str) -> None:
        """Has the next refresh ask about a name that the upstream has just answered for.

        Such a name is real, so it needs no allowance.
        """
        if len(self._asked) < 2 * _LOOKUP_BURST and _can_name_a_model(name):
            self._asked.add(name)

    def rule_for(self, settings: Settings, facts: ModelFacts) -> Rule:
        """Returns the rule that governs one of the catalog's models."""
        is_wanted = facts.opted_in or (settings.shadow and not settings.models)
        rule = rule_for(settings, facts.name) or Rule(match="*", cache=is_wanted, ttl=settings.ttl)
        return for_replay(rule) if settings.offline else rule

    def restore(self, record: CatalogRecord) -> None:
        """Takes a saved catalog in place of the answer of an upstream that has given none."""
        self.server_name, self.server_metadata = record.server_name, record.server_metadata
        self.models, self.is_triton = record.models, record.is_triton
        self.loaded = self.is_restored = True
        self._watcher.catalog_changed()

    def take_asked(self) -> set[str]:
        """Returns, and forgets, the names that the next refresh is to ask about."""
        asked, self._asked = self._asked, set()
        return asked

    def adopt(self, successor: "Catalog", unchanged: Collection[str]) -> None:
        """Takes over the settings of a catalog that was built for a reload, and is then dropped.

        The replicas of the `unchanged` addresses keep their connections, health and sequences.
        """
        self._read_metadata, self.metadata = successor._read_metadata, successor.metadata
        self._period = successor._period
        self.replicas.new_replica = self._adopt_dialing(successor)
        self.replicas.change_addresses(successor.replicas.resolved, unchanged)

    async def close_when_idle(self) -> None:
        """Closes a catalog that a reload has removed, once its calls in flight have finished."""
        await asyncio.sleep(_LEAVING_SECONDS)  # a call may still be on its way to a replica
        while self.replicas.has_calls or self.refreshing.locked():
            await asyncio.sleep(_LEAVING_SECONDS)
        await self.close()

    async def close(self) -> None:
        await self._background.close()
        self.replicas.close()

    def _adopt_dialing(self, successor: "Catalog") -> NewReplica:
        """Takes over how a successor connects. Returns the function that makes new replicas."""
        return successor.replicas.new_replica

    def _expect_change(self, names: Collection[str]) -> None:
        """Marks these models to be described again, and their replicas to be compared."""
        for surveyor in self._surveyors.values():
            surveyor.expect_change([name for name in names if name and _can_name_a_model(name)])
        if len(self._surveyors) > 1:
            self._watcher.replicas_may_differ(self, names)

    async def _refresh_in_turn(self) -> None:
        """Resolves names and surveys the replicas, once any earlier refresh has ended."""
        async with self.refreshing:
            self._next_refresh = None
            await self.replicas.resolve()
            await self._learn()

    async def _learn(self) -> None:
        """Surveys every replica, notes which are reachable, and publishes what they serve."""
        asked = self.take_asked()
        self._surveyors = {
            replica: self._surveyors.get(replica) or self._surveyor_for(replica)
            for replica in self.replicas.all
        }
        # Each replica is asked about all that its peers are known to serve.
        wanted = {*asked, *self._watcher.named_models(self.replicas.name), *self.models}
        surveyors = list(self._surveyors.values())
        problems = await asyncio.gather(*(self._survey(each, wanted) for each in surveyors))
        if named := next((each for each in surveyors if each.server_name), None):
            self.server_name = named.server_name
            self.server_metadata = named.questions.server_metadata
        answered = [each for each, why in zip(surveyors, problems, strict=True) if not why]
        # Only now, so that no call reaches a new replica before its models are compared.
        joined = [each.replica for each in answered if not each.replica.reachable]
        for replica in joined:
            replica.admit()
        self.replicas.rescue_calls()
        if joined:
            self._watcher.replicas_may_differ(self, None)
            self._note_restart()
        if answered:
            self._publish(answered)
        problem = "; ".join(problems) or "its name does not resolve"
        self._note_outage("" if answered else problem)

    def _note_restart(self) -> None:
        """Reports that a replica may be a new process, unless Triton's statistics will show it."""
        if self.loaded and not self.is_triton:
            self._watcher.server_restarted(self)

    def _surveyor_for(self, replica: Replica) -> Surveyor:
        replica.on_disconnect = self._note_restart
        questions = Questions(replica, lambda: self.metadata)
        return Surveyor(questions, Index(questions, self._background, self._period), self._period)

    async def _survey(self, surveyor: Surveyor, wanted: Collection[str]) -> str:
        """Surveys one replica. Returns why it is unreachable, or "" if it answered."""
        replica = surveyor.replica
        try:
            await surveyor.survey(wanted)
        except UnreachableError as error:
            replica.take_out(Fault.UNREACHABLE, f"{replica.address}: {error}")
            return replica.problem
        return ""

    def _publish(self, surveyors: list[Surveyor]) -> None:
        """Merges the replicas' reports into `models`, and tells the watcher if they changed."""
        reports = [surveyor.served for surveyor in surveyors]
        is_triton = all(surveyor.server_name == "triton" for surveyor in surveyors)
        if (reports, is_triton) != (self._reports, self.is_triton):
            self._reports, self.is_triton, self.loaded = reports, is_triton, True
            self.models, self.is_restored = derive_facts(reports), False
            self._watcher.catalog_changed()

    def _note_outage(self, problem: str) -> None:
        """Sets `problem`, and logs when an outage begins or ends."""
        if problem and not self.problem:
            log.warning("upstream unreachable", upstream=self.replicas.name, problem=problem)
        elif self.problem and not problem:
            log.info("upstream reachable", upstream=self.replicas.name)
        self.problem = problem


def _can_name_a_model(name: str) -> bool:
    """Whether a name is short enough to look up, and has no NUL.

    Triton reads a name up to a NUL, so one with a NUL is an alias that no load would retire.
    """
    return len(name) <= _MAX_NAME_LENGTH and "\0" not in name
