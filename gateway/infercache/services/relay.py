"""Passes every RPC but ModelInfer upstream as bytes: the servers' messages conflict."""

import asyncio

from infercache.cache.models import Models
from infercache.services.routes import Routes, Stream
from infercache.upstream.calls import UpstreamStream
from infercache.upstream.replica import Replica
from infercache.wire.call import Call
from infercache.wire.status import Reply


class Relay:
    def __init__(self, models: Models) -> None:
        self._models = models

    def add_to(self, routes: Routes) -> None:
        routes.fallback = self._any_rpc

    async def _any_rpc(self, call: Call, client: Stream) -> Reply:
        return await pipe(call, client, self._models.default_catalog.replicas.pick())


async def pipe(call: Call, client: Stream, replica: Replica) -> Reply:
    """Each direction holds one message at a time, so a slow reader slows the writer."""
    async with replica.stream(call.head.path, call.headers, call.time_left()) as upstream:
        sending = asyncio.create_task(_send_all(client, upstream))
        try:
            if initial := await upstream.initial_metadata():
                await client.send_initial(initial)
            async for message in upstream.messages():
                await client.send(message)
            return await upstream.ended
        finally:
            sending.cancel()


async def _send_all(client: Stream, upstream: UpstreamStream) -> None:
    while (message := await client.receive()) is not None:
        if not await upstream.send(message):
            return
    upstream.done_sending()
