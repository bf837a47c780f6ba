"""Asks one replica what it serves, with whichever RPCs its kind of server has.

The index and the statistics only say which models to ask about. Each is then described by name.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from time import monotonic
from typing import TypeVar

import xxhash

from infercache.protocol.status import Code, Reply
from infercache.upstream.facts import Served
from infercache.upstream.index import Index, Listing
from infercache.upstream.pace import Pace
from infercache.upstream.questions import Questions, RefusedError, UnreachableError
from infercache_protos import inference

T = TypeVar("T")

_AT_ONCE = 16
"""How many models are described at once. A larger catalog is described again in rotation."""
_ROTATION_SHARE = 0.004
_ROUND_TRIPS_IN_A_TURN = 3
_MAX_UNLISTED_MODELS = 4096


class Surveyor:
    """Keeps a description of each model on one replica."""

    def __init__(self, questions: Questions, index: Index, period: float) -> None:
        self.replica = questions.replica
        self.questions = questions
        self.index = index
        self.server_name = ""
        self.served: dict[str, Served] = {}
        """The description of each model by name, with those described longest ago first."""
        self.runs_without_a_cache = False
        """Whether Triton has run a model that enables `response_cache` without looking in one."""
        self._rotation = Pace(_ROTATION_SHARE, period)
        self._outdated: set[str] = set()
        self._listed = index.listing
        self._counted: Listing = {}
        """The models and versions that the last statistics covered."""
        self._counted_by_name: set[str] = set()
        self._unlisted: set[str] = set()
        """The models that are ready, though the index lacks them even when it is read again."""

    @property
    def is_triton(self) -> bool:
        """Whether the replica calls itself Triton."""
        return self.server_name == "triton"

    @property
    def is_behind_its_index(self) -> bool:
        """Whether the index has a listing that no survey has used yet."""
        return self.index.listing is not self._listed

    def tick(self, busy: Collection[str]) -> None:
        """Begins a poll, and marks a batch of the `busy` models to be described again.

        The other models are described again in rotation, as often as the cost allows.
        """
        self._rotation.tick()
        self.index.pace.tick()
        self._outdated.update([name for name in self.served if name in busy][:_AT_ONCE])
        self._counted_by_name.update(self.served.keys() & busy)

    def expect_change(self, names: Collection[str]) -> None:
        """Marks these models to be described again in the next survey."""
        self._outdated.update(names)
        self.index.is_wanted |= not self.is_triton  # other servers show versions only there

    async def survey(self, wanted: Collection[str]) -> None:
        """Updates `served`, or raises UnreachableError.

        The models in `wanted` are asked about even if the replica does not list them.
        """
        if not self.replica.reachable:
            await self._start_over()
        round_trip = await self.confirm_running()
        await self._find_unlisted(wanted)
        await self.index.update(round_trip)
        if self.is_behind_its_index:
            listing = self.index.listing
            self._outdated |= _differences(self._listed or {}, listing or {})
            self._outdated |= (listing or {}).keys() - self.served.keys()
            self._listed = listing
        served = dict(self.served)
        # Taken now: what is added during the survey must wait for the next.
        due, self._outdated = self._outdated, set()
        if self._rotation.is_due:
            turn, began = [name for name in served if name not in due][:_AT_ONCE], monotonic()
            await self._describe_into(served, turn)
            if turn:
                self._rotation.spent(monotonic() - began - _ROUND_TRIPS_IN_A_TURN * round_trip)
        asked: set[str] = set()
        while due := (due | _missing(served, wanted)) - asked:
            await self._describe_into(served, sorted(due))
            asked |= due
        if self.is_triton and served != self.served:
            await self.confirm_running()
        self.served = served

    async def confirm_running(self) -> float:
        """Calls ServerLive, and returns the seconds of the round trip.

        Raises UnreachableError if the replica is down, or is a Triton that is exiting.
        """
        began = monotonic()
        with contextlib.suppress(RefusedError):  # a refusal is a sign of life too
            await self.questions.call(inference.ServerLiveRequest(), inference.ServerLiveResponse)
        return monotonic() - began

    async def statistics(self) -> list[inference.ModelStatistics]:
        """Fetches Triton's statistics for each model version.

        They also show what is loaded, without making Triton list its storage.
        """
        try:
            found = await self._statistics_of("")
        except UnreachableError as error:
            if self._counted or not self.replica.connected:
                raise
            # They have never come in time, so their being late says nothing of the replica.
            raise RefusedError(Reply(code=Code.DEADLINE_EXCEEDED, message=str(error))) from None
        except RefusedError as refusal:
            if refusal.code is not Code.INVALID_ARGUMENT:
                raise
            # Under --model-namespacing it answers only by name. Ask for those that have been used.
            names = self._counted_by_name = self._counted_by_name & self.served.keys()
            names.update(list(self.served)[: max(0, _AT_ONCE - len(names))])
            batches = await _in_batches(self._statistics_if_loaded, sorted(names))
            found = [model for batch in batches for model in batch]
        counted: Listing = {}
        for model in found:
            self._note_cache_use(model)
            counted[model.name] = counted.get(model.name, frozenset()) | {model.version}
        self._outdated |= _differences(self._counted, counted)
        self._counted = counted
        return found

    def _note_cache_use(self, model: inference.ModelStatistics) -> None:
        """Updates `runs_without_a_cache` from one model's statistics."""
        served, counts = self.served.get(model.name), model.inference_stats
        if (
            served
            and served.config
            and served.config.response_cache.enable
            and counts.success.count
        ):
            self.runs_without_a_cache = not (counts.cache_hit.count or counts.cache_miss.count)

    async def _statistics_of(self, name: str) -> list[inference.ModelStatistics]:
        request = inference.ModelStatisticsRequest(name=name)
        reply = await self.questions.ask(request, inference.ModelStatisticsResponse)
        return list(reply.model_stats)

    async def _statistics_if_loaded(self, name: str) -> list[inference.ModelStatistics]:
        """Fetches one model's statistics, or none if the model is not loaded."""
        try:
            return await self._statistics_of(name)
        except RefusedError as refusal:
            if refusal.code in (Code.INVALID_ARGUMENT, Code.NOT_FOUND):
                return []
            raise

    async def _start_over(self) -> None:
        """Identifies a replica that is new or has come back, and marks all its models outdated."""
        self.server_name = await self.questions.identify_server()
        with contextlib.suppress(RefusedError):
            await self.statistics()
        self._outdated.update(self.served, self._counted, self._listed or ())
        # Not after every outage: a slow index can itself make a server miss a poll.
        self.index.is_wanted |= self.index.pace.cost < 1
        self._unlisted.clear()

    async def _find_unlisted(self, wanted: Collection[str]) -> None:
        """Asks for an early read of the index if a wanted model is ready, but not listed."""
        if self.is_triton or self._listed is None or self.index.is_wanted:
            return
        self._unlisted &= set(wanted)
        names = sorted(set(wanted) - self._listed.keys() - self._unlisted)
        for name, ready in zip(names, await _in_batches(self._is_ready, names), strict=True):
            if ready:
                self._unlisted.add(name)
                self.index.is_wanted = True

    async def _describe_into(self, served: dict[str, Served], names: Sequence[str]) -> None:
        """Describes these models again in `served`, and removes those that are not loaded."""
        for name, model in zip(names, await _in_batches(self._describe, names), strict=True):
            served.pop(name, None)
            if model is not None:
                served[name] = model

    async def _describe(self, name: str) -> Served | None:
        """Fetches a model's versions, metadata and config. Returns None if it is not loaded."""
        listed = (self._listed or {}).get(name)
        listed = self._counted.get(name, listed) if self.is_triton else listed
        # Triton's index omits models that were loaded from files in the request.
        by_index = self._listed is not None and not self.is_triton
        if (by_index and listed is None) or (ready := await self._is_ready(name)) is False:
            return None
        try:
            model = await self._by_metadata(name)
        except RefusedError as refusal:
            if refusal.is_transient and (ready or listed is not None) and name in self.served:
                return self.served[name]
            if not ready and (listed is None or not refusal.is_withheld):
                return None
            model = Served(frozenset(), b"")
        if by_index or not model.versions:
            model = replace(model, versions=await self._loaded_versions(name, listed))
        return await self._with_config(name, model)

    async def _loaded_versions(self, name: str, listed: frozenset[str] | None) -> frozenset[str]:
        """Returns the versions of a model that are ready.

        MLServer is asked about each, because its index calls all versions on its disk ready if any
        one is.
        """
        if self.server_name != "mlserver" or listed is None:
            return listed or frozenset()
        known = self.served[name].versions if name in self.served else frozenset()
        candidates = set(listed | (known - {""}))
        if numbers := [int(each) for each in candidates if each.isascii() and each.isdigit()]:
            candidates.add(str(max(numbers) + 1))  # the usual next one need not wait for the index
        return frozenset([each for each in candidates if await self._is_ready(name, each)])

    async def _is_ready(self, name: str, version: str = "") -> bool | None:
        """Whether a model or a version is ready, or None if the server will not say."""
        request = inference.ModelReadyRequest(name=name, version=version)
        try:
            return (await self.questions.ask(request, inference.ModelReadyResponse)).ready
        except RefusedError as refusal:
            return None if refusal.is_withheld or refusal.is_transient else False

    async def _with_config(self, name: str, model: Served) -> Served:
        """Adds the model's config to its description, or clears the description if it is refused.

        A server with no ModelConfig RPC has no decoupled or sequence models to hide, so there the
        description stands.
        """
        request = inference.ModelConfigRequest(name=name)
        try:
            config = (await self.questions.ask(request, inference.ModelConfigResponse)).config
        except RefusedError as refusal:
            if refusal.code is Code.UNIMPLEMENTED and not self.is_triton:
                return model
            return replace(model, description=None)
        return replace(Served.by_config(model.versions, config), metadata=model.metadata)

    async def _by_metadata(self, name: str) -> Served:
        """Describes a model from ModelMetadata alone."""
        request = inference.ModelMetadataRequest(name=name)
        metadata = await self.questions.ask(request, inference.ModelMetadataResponse)
        whole = metadata.SerializeToString(deterministic=True)
        metadata.DiscardUnknownFields()
        digest = xxhash.xxh3_128_digest(metadata.SerializeToString(deterministic=True))
        return Served(frozenset(metadata.versions), digest, metadata=whole)


def _differences(old: Listing, new: Listing) -> set[str]:
    """Returns the models whose presence or versions differ between two listings."""
    return {name for name, _ in old.items() ^ new.items()}


def _missing(served: dict[str, Served], wanted: Collection[str]) -> set[str]:
    """Returns the wanted models and the steps of ensembles that have no description yet."""
    if len(served) >= _MAX_UNLISTED_MODELS:
        return set()
    configs = (model.config for model in served.values() if model.config)
    steps = {step.model_name for config in configs for step in config.ensemble_scheduling.step}
    return (steps | set(wanted)) - served.keys()


async def _in_batches(ask: Callable[[str], Awaitable[T]], names: Sequence[str]) -> list[T]:
    """Calls `ask` for each name, a bounded number at once, and returns the results in order."""
    found: list[T] = []
    for start in range(0, len(names), _AT_ONCE):
        found += await asyncio.gather(*map(ask, names[start : start + _AT_ONCE]))
    return found
