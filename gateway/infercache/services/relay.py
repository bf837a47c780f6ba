"""Passes every RPC but ModelInfer upstream as bytes: the servers' messages conflict."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.cache.asking import steered
from infercache.cache.plan import Mode, Plan
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.kserve.request import read_request
from infercache.protocol.request import Request
from infercache.protocol.status import Code, Reply, RpcError, failure
from infercache.services.handlers import RpcHandlers, Stream
from infercache.transport.methods import MODEL_STREAM_INFER, inference_method
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement, Replicas
from infercache.upstream.resend import Resender
from infercache_protos import inference

_ABOUT_THE_SERVER = ("ServerLive", "ServerReady", "ServerMetadata", "RepositoryIndex")
_ABOUT_ONE_MODEL = ("ModelReady", "ModelMetadata", "ModelConfig")
_TRIES_IF_REFUSED = 3


@dataclass
class _Destination:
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
    """Serves the RPCs and streams that are never cached, by choosing a replica for each."""

    _models: ModelTable

    def add_to(self, methods: RpcHandlers) -> None:
        for name in _ABOUT_ONE_MODEL:
            methods.unary[inference_method(name)] = self.about_one_model
        for name in _ABOUT_THE_SERVER:
            methods.unary[inference_method(name)] = self._ask
        methods.streams[MODEL_STREAM_INFER] = self._stream_infer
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
        destination = _Destination(self._models.default_catalog.replicas, call.peer.encode())
        return await _pipe(call, client, _received(client), destination)

    async def _stream_infer(self, call: Call, client: Stream) -> Reply:
        """Relays ModelStreamInfer to the replica that its first request would go to."""
        replicas = self._models.default_catalog.replicas
        one_place = len(self._models.catalogs) == 1 and len(replicas.all) == 1
        is_steered = any(rule.prefixes for rule in self._models.settings.models)
        if (one_place and not is_steered) or (first := await client.receive()) is None:
            return await _pipe(call, client, _received(client), _Destination(replicas))
        request = read_request(first)
        name = request.model_name
        replicas = self._models.catalog_for(name).replicas
        destination = _Destination(replicas, request.affinity(call.peer))
        if is_steered:
            model = await self._models.look_up(name)
            first, destination.placement = await _steered(
                call, request, model, destination.affinity
            )
        requests = self._following(call, first, client, destination)
        del first, request  # a stream can last for days
        return await _pipe(call, client, requests, destination)

    async def _following(
        self, call: Call, message: bytes, client: Stream, destination: _Destination
    ) -> AsyncIterator[bytes]:
        """Yields a stream's requests, and notes their sequences and prefixes on its replica.

        Raises RpcError at a request for another upstream's model.
        """
        yield message
        async for message in _received(client):
            replicas, replica = destination.replicas, destination.replica
            assert replica is not None
            request = read_request(message)
            name = request.model_name
            if self._models.catalog_for(name).replicas is not replicas:
                problem = (
                    f"model {name[:100]!r} is not on upstream {replicas.name!r}, where this "
                    "stream's first request put it; open one stream for each upstream"
                )
                raise RpcError(failure(Code.FAILED_PRECONDITION, problem))
            if request.envelope.sequence is not None:
                replicas.place(request.envelope.sequence, replica)
            model = self._models.known.get(name)
            yield (await _steered(call, request, model, None, replica))[0] if model else message


async def _steered(
    call: Call, request: Request, model: Model, affinity: bytes | None, to: Replica | None = None
) -> tuple[bytes, Placement | None]:
    """Returns what to send for one request of a stream, and how to place it by its prompt."""
    plan = Plan(Mode.BYPASS, KSERVE_GRPC, call, request, model)
    message, placement = await steered(plan, affinity, to)
    assert isinstance(message, bytes)
    return message, placement


async def _received(client: Stream) -> AsyncIterator[bytes]:
    while (message := await client.receive()) is not None:
        yield message


async def _pipe(
    call: Call, client: Stream, requests: AsyncIterator[bytes], destination: _Destination
) -> Reply:
    """Relays a stream both ways, and opens it again if the upstream refuses it unread.

    Each direction holds one message at a time, so a slow reader slows the writer.
    """
    tries = _TRIES_IF_REFUSED
    with contextlib.closing(Resender(requests)) as sender:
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
