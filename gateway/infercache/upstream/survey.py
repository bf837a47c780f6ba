"""Asks one replica what it serves, with whichever RPCs its kind of server has."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TypeVar

import xxhash
from google.protobuf.message import DecodeError, Message

from infercache.protocol.status import Code, Metadata, Reply
from infercache.transport.methods import inference_method
from infercache.upstream.calls import Lost
from infercache.upstream.facts import Served, describe_config
from infercache.upstream.replica import Replica
from infercache_protos import inference

M = TypeVar("M", bound=Message)

_TIMEOUT_SECONDS = 3.0
_AT_ONCE = 16
"""Descriptions fetched together, and read again in each survey: a large catalog takes turns."""
_MAX_UNINDEXED_MODELS = 4096


class UnreachableError(Exception):
    """The replica did not answer. The message says how it failed."""


class RefusedError(Exception):
    """The replica answered, with an error."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.code.name}: {reply.message}")
        self.code = reply.code


class Surveyor:
    """Keeps a description of each model on one replica."""

    def __init__(self, replica: Replica, metadata: Callable[[], Metadata]) -> None:
        self.replica = replica
        self.server_name = ""
        self.served: dict[str, Served] = {}
        """Those described longest ago come first."""
        self.has_statistics = True
        self._metadata = metadata
        self._outdated: set[str] = set()
        self._has_index = self._has_config = True

    def expect_change(self, names: Collection[str]) -> None:
        self._outdated.update(name for name in names if name in self.served)

    async def survey(self, wanted: Collection[str]) -> None:
        """Updates `served`, or raises UnreachableError. `wanted` is for servers with no index."""
        if not self.replica.reachable:
            await self._greet()
        index = await self._index()
        served = {n: model for n, model in self.served.items() if index is None or n in index}
        outdated = set(self._outdated)
        self._outdated.clear()  # now: what is added during the survey must wait for the next
        due = outdated & served.keys() | set(list(served)[:_AT_ONCE])
        if index is None:
            due |= self._unindexed(served, wanted)
        else:
            due |= {n for n in index if n not in served or served[n].versions != index[n]}
        names = sorted(due)
        for start in range(0, len(names), _AT_ONCE):
            batch = names[start : start + _AT_ONCE]
            found = await asyncio.gather(*(self._describe(name, index) for name in batch))
            for name, model in zip(batch, found, strict=True):
                served.pop(name, None)
                if model is not None:
                    served[name] = model
        if served != self.served:
            await self.confirm_running()
        self.served = served

    async def confirm_running(self) -> None:
        """Raises UnreachableError if it is exiting: Triton then denies having any model."""
        if self.server_name == "triton":
            with contextlib.suppress(RefusedError):
                await self.ask(inference.ServerLiveRequest(), inference.ServerLiveResponse)

    async def ask(self, request: Message, reply_type: type[M]) -> M:
        """Calls the RPC that the request is named for."""
        method = request.DESCRIPTOR.name.removesuffix("Request")
        path, message = inference_method(method), request.SerializeToString()
        reply = await self.replica.call(message, self._metadata(), _TIMEOUT_SECONDS, path)
        unavailable = reply.code is Code.UNAVAILABLE and not reply.is_restricted
        # A proxy answers UNAVAILABLE for a server that is down; Triton for a model that is.
        is_down = unavailable and not method.startswith("Model")
        if is_down or isinstance(reply, Lost) or reply.code is Code.DEADLINE_EXCEEDED:
            raise UnreachableError(f"{reply.code.name}: {reply.message}")
        if reply.code is not Code.OK:
            raise RefusedError(reply)
        try:
            return reply_type.FromString(reply.body)
        except DecodeError:
            raise RefusedError(Reply(code=Code.INTERNAL, message="unreadable reply")) from None

    async def _greet(self) -> None:
        """Learns what server this is: whatever is at the address now may be another than before."""
        request = inference.ServerMetadataRequest()
        try:
            server = await self.ask(request, inference.ServerMetadataResponse)
        except RefusedError as refusal:
            raise UnreachableError(
                f"it refuses ServerMetadata ({refusal}); credentials go in its `metadata`"
            ) from None
        self.server_name = server.name
        self._has_index = self._has_config = self.has_statistics = True
        self.expect_change(self.served)

    async def _index(self) -> dict[str, frozenset[str]] | None:
        if not self._has_index:
            return None
        request = inference.RepositoryIndexRequest(ready=True)
        try:
            reply = await self.ask(request, inference.RepositoryIndexResponse)
        except RefusedError as refusal:
            self._has_index = refusal.code is not Code.UNIMPLEMENTED
            return None
        versions: dict[str, set[str]] = {}
        for model in reply.models:
            if model.state.removeprefix("State.") == "READY":
                versions.setdefault(model.name, set()).add(model.version)
        return {name: frozenset(() if found == {""} else found) for name, found in versions.items()}

    def _unindexed(self, served: dict[str, Served], wanted: Collection[str]) -> set[str]:
        if len(served) >= _MAX_UNINDEXED_MODELS:
            return set()
        configs = (model.config for model in served.values() if model.config)
        steps = {step.model_name for config in configs for step in config.ensemble_scheduling.step}
        return (steps | set(wanted)) - served.keys()

    async def _describe(self, name: str, index: dict[str, frozenset[str]] | None) -> Served | None:
        if index is None and not await self._is_ready(name):
            return None
        model = await self._by_config(name)
        if model is None or index is None:
            listed = await self._by_metadata(name)
            model = listed if model is None else replace(model, versions=listed.versions)
        if index is None:
            return model
        return replace(model, versions=await self._loaded_versions(name, index[name]))

    async def _loaded_versions(self, name: str, indexed: frozenset[str]) -> frozenset[str]:
        """Those that are ready. MLServer's index calls all on its disk ready if any one is."""
        if self.server_name != "mlserver":
            return indexed
        known = self.served[name].versions if name in self.served else frozenset()
        return frozenset([v for v in indexed | (known - {""}) if await self._is_ready(name, v)])

    async def _is_ready(self, name: str, version: str = "") -> bool:
        request = inference.ModelReadyRequest(name=name, version=version)
        try:
            return (await self.ask(request, inference.ModelReadyResponse)).ready
        except RefusedError:
            return False

    async def _by_config(self, name: str) -> Served | None:
        """None if the server has no such RPC, and so no decoupled or sequence models to hide."""
        if not self._has_config:
            return None
        request = inference.ModelConfigRequest(name=name)
        try:
            config = (await self.ask(request, inference.ModelConfigResponse)).config
        except RefusedError as refusal:
            if refusal.code is not Code.UNIMPLEMENTED or self.server_name == "triton":
                return Served(frozenset(), None)
            self._has_config = False
            return None
        return Served(frozenset(), describe_config(config), config)

    async def _by_metadata(self, name: str) -> Served:
        request = inference.ModelMetadataRequest(name=name)
        try:
            metadata = await self.ask(request, inference.ModelMetadataResponse)
        except RefusedError:
            return Served(frozenset(), b"")
        metadata.DiscardUnknownFields()
        digest = xxhash.xxh3_128_digest(metadata.SerializeToString(deterministic=True))
        return Served(frozenset(metadata.versions), digest)
