"""Sends a call that the cache has no part in straight upstream, deadline and all."""

from infercache.cache.model import Model
from infercache.wire.call import Call
from infercache.wire.methods import MODEL_INFER
from infercache.wire.request import Envelope, Request
from infercache.wire.status import Code, Reply, RpcError


def affinity_of(call: Call, envelope: Envelope) -> bytes | None:
    """What ties a request to one replica: its client's shared memory, or its sequence."""
    if envelope.shared_memory:
        return call.peer.encode()
    return envelope.sequence


async def forward(call: Call, request: Request, model: Model) -> Reply:
    try:
        _, reply = await model.catalog.replicas.call(
            MODEL_INFER,
            request.message,
            call.headers,
            call.time_left(),
            affinity=affinity_of(call, request.envelope),
        )
    except RpcError as error:
        return error.reply
    if model.facts is None and reply.code is Code.OK:
        model.catalog.note_served(model.name)
    return reply
