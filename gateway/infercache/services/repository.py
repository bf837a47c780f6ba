"""Sends loads and unloads to every replica, and retires the model's answers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from google.protobuf.message import DecodeError

from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.status import Code, Metadata, Reply, RpcError, failure
from infercache.services.handlers import RpcHandlers
from infercache.telemetry.background import Background
from infercache.transport.methods import INFERENCE_SERVICE
from infercache.upstream.calls import never_started
from infercache.upstream.catalog import Catalog
from infercache.upstream.replica import Replica
from infercache_protos import inference

_SERVICES = (INFERENCE_SERVICE, "inference.model_repository.ModelRepositoryService")
_NOT_ATTEMPTED = (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED, Code.UNIMPLEMENTED)
NOT_EXPLICIT = "explicit model load / unload is not allowed"
"""Triton's words, unless its model control mode is `explicit`."""

AfterLoad = Callable[[Catalog, str], Awaitable[None]]
"""Retires the answers of a model that has been loaded or unloaded, and asks about it again."""


SendLoad = Callable[[str, bytes, Metadata, float | None], Awaitable[Reply | None]]
"""Given the method, the message, the metadata and the time left. None if the gateway is ending."""
ENDING = failure(Code.UNAVAILABLE, "the gateway is shutting down")

_Replica = TypeVar("_Replica", bound=Replica)
_Answer = TypeVar("_Answer")


@dataclass
class Repository:
    """Serves RepositoryModelLoad and RepositoryModelUnload."""

    _send: SendLoad
    _background: Background

    def add_to(self, methods: RpcHandlers) -> None:
        for service in _SERVICES:
            for method in ("RepositoryModelLoad", "RepositoryModelUnload"):
                methods.unary[f"/{service}/{method}"] = self._load_or_unload

    async def _load_or_unload(self, call: Call, message: bytes) -> Reply:
        async def send() -> Reply:
            return await self._send(call.method, message, call.metadata, call.time_left()) or ENDING

        # A server finishes a load that its caller gave up on, so the gateway sees it through too.
        return await asyncio.shield(self._background.spawn(send()))


async def broadcast_load(
    replicas: Sequence[_Replica],
    usable: Sequence[Replica],
    ask: Callable[[_Replica], Awaitable[tuple[bool, _Answer]]],
    retire: Callable[[], Awaitable[None]],
) -> list[_Answer]:
    """Sends a load or unload to replicas, over either protocol, and retires the model's answers.

    `ask` sends it to one replica, and returns whether the server may have acted on it, and the
    server's answer. Returns the answers, less those of replicas that were down and did not act.
    """
    results = await asyncio.gather(*map(ask, replicas))
    # Even a failed load may have replaced the model. One that was turned away has not.
    if any(may_have_acted for may_have_acted, _ in results):
        await retire()
    return [
        answer
        for replica, (may_have_acted, answer) in zip(replicas, results, strict=True)
        if may_have_acted or replica in usable
    ]


async def load_over_grpc(
    models: ModelTable,
    after_load: AfterLoad,
    method: str,
    message: bytes,
    metadata: Metadata,
    timeout: float | None,
) -> Reply:
    """Broadcasts a gRPC load or unload. Returns the first error, or else the first reply."""
    catalog = models.catalog_for(name := _model_name(message))
    timeout = None if timeout is None else max(timeout, models.settings.limits.fill_time)

    async def ask(replica: Replica) -> tuple[bool, Reply]:
        reply = await replica.call(message, metadata, timeout, method)
        return not _turned_away(reply), reply

    try:
        usable = catalog.replicas.usable()
        replies = await broadcast_load(usable, usable, ask, partial(after_load, catalog, name))
    except RpcError as error:
        replies = [error.reply]
    worst = next((reply for reply in replies if reply.code), replies[0])
    plain = Reply(worst.body, code=worst.code, message=worst.message)  # it may cross to a worker
    plain.trailers, plain.initial = worst.trailers, worst.initial
    return plain


def _turned_away(reply: Reply) -> bool:
    """Whether a reply shows that the server did not attempt the load."""
    return (
        reply.code in _NOT_ATTEMPTED
        or reply.is_restricted
        or (reply.code is Code.UNAVAILABLE and reply.message.startswith(NOT_EXPLICIT))
        or never_started(reply)
    )


def _model_name(message: bytes) -> str:
    """Reads the model's name from a load or unload request; empty if it is malformed.

    Triton and MLServer have it in field 2; KServe in field 1, where they have the repository.
    """
    with contextlib.suppress(DecodeError):
        request = inference.RepositoryModelLoadRequest.FromString(message)
        return request.model_name or request.repository_name
    return ""
