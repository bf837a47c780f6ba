"""Passes every RPC but the inferences upstream as bytes: the servers' messages conflict."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.status import Reply, RpcError
from infercache.services.handlers import RpcHandlers, Stream
from infercache.transport.methods import inference_method
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement, Replicas
from infercache.upstream.resend import Resender
from infercache_protos import inference

_ABOUT_THE_SERVER = ("ServerLive", "ServerReady", "ServerMetadata", "RepositoryIndex")
_ABOUT_ONE_MODEL = ("ModelReady", "ModelMetadata", "ModelConfig")
_TRIES_IF_REFUSED = 3


@dataclass
class Destination:
    """Where a stream goes."""

    replicas: Replicas
    affinity: bytes | None = None
    placement: Placement | None = None
    replica: Replica | None = None

    async def connect(self) -> Replica:
        """Connects to the stream's replica, which stays the same while it can be reached."""
        if self.replica is not None:
            with contextlib.suppress(RpcError):
                await self.replica.connect()
                return self.replica
        self.replica = await self.replicas.connect(self.affinity, self.placement)
        return self.replica


@dataclass
class Relay:
    """Serves the RPCs that are never cached, by choosing a replica for each."""

    _models: ModelTable

    def add_to(self, methods: RpcHandlers) -> None:
        for name in _ABOUT_ONE_MODEL:
            methods.unary[inference_method(name)] = self.about_one_model
        for name in _ABOUT_THE_SERVER:
            methods.unary[inference_method(name)] = self._ask
        methods.fallback = self._server_wide

    async def about_one_model(self, call: Call, message: bytes) -> Reply:
        """Relays a question about a model to that model's upstream."""
        name = ""
        with contextlib.suppress(DecodeError):  # the upstream words the refusal
            name = inference.ModelReadyRequest.FromString(message).name  # field 1 in them all
        return await self._ask(call, message, name)

    async def _ask(self, call: Call, message: bytes, name: str = "") -> Reply:
        """Relays a question that changes nothing, and so can be put again if a replica dies."""
        catalog = self._models.catalog_for(name) if name else self._models.default_catalog
        # A client's statistics add up only if they all come from one replica.
        _, reply = await catalog.replicas.call(
            message,
            call.metadata,
            call.time_left(),
            method=call.method,
            affinity=call.peer.encode(),
            repeatable=True,
        )
        return reply

    async def _server_wide(self, call: Call, client: Stream) -> Reply:
        """Relays any other RPC to the default upstream.

        Each client keeps to one replica, which holds the shared memory that it registers.
        """
        destination = Destination(self._models.default_catalog.replicas, call.peer.encode())
        return await pipe(call, client, destination)


async def _received(client: Stream) -> AsyncIterator[bytes]:
    while (message := await client.receive()) is not None:
        yield message


async def pipe(call: Call, client: Stream, destination: Destination) -> Reply:
    """Relays a stream both ways, and opens it again if the upstream refuses it unread.

    Each direction holds one message at a time, so a slow reader slows the writer.
    """
    tries = _TRIES_IF_REFUSED
    with contextlib.closing(Resender(_received(client))) as sender:
        while True:
            replica = await destination.connect()
            with await replica.stream(call.method, call.metadata, call.time_left()) as upstream:
                sender.send_to(upstream)
                initial = await upstream.initial_metadata()
                tries -= 1
                if upstream.refused and sender.can_resend and tries:
                    continue
                sender.forget()
                if initial:
                    await client.send_initial(initial)
                while (message := await upstream.inbox.receive()) is not None:
                    await client.send(message)
                return await upstream.ended
