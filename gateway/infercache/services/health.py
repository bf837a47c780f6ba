"""The gateway's readiness, and gRPC's health service over it."""

import asyncio
from collections.abc import Iterable

from infercache.protocol.call import Call
from infercache.protocol.status import Code, Reply, failure
from infercache.services.handlers import RpcHandlers, Stream, parse
from infercache.transport.methods import INFERENCE_SERVICE
from infercache_protos import health

HEALTH_SERVICE = "grpc.health.v1.Health"
_Response = health.HealthCheckResponse


class Health:
    """Tracks whether the gateway is ready, and serves gRPC's health checks.

    Once ready, the gateway stays so until it drains, even if its upstreams go down.
    """

    def __init__(self, upstreams: Iterable[str] = ()) -> None:
        self.awaited = list(upstreams)
        """The upstreams that have yet to answer. One that has is enough to be ready."""
        self.ready = False
        self.draining = False
        self._changed = asyncio.Event()

    def describe(self) -> str:
        """Returns the body of `/readyz`."""
        if self.draining:
            return "draining\n"
        waiting = "".join(f"waiting for upstream {name!r}\n" for name in self.awaited)
        return f"ready\n{waiting}" if self.ready else waiting or "starting\n"

    def become_ready(self) -> None:
        self.ready = not self.draining
        self._announce()

    def begin_draining(self) -> None:
        self.ready, self.draining = False, True
        self._announce()

    def add_to(self, methods: RpcHandlers) -> None:
        methods.unary[f"/{HEALTH_SERVICE}/Check"] = self._check
        methods.streams[f"/{HEALTH_SERVICE}/Watch"] = self._watch

    def _announce(self) -> None:
        """Wakes every Watch call, so that it sends the new status."""
        self._changed.set()
        self._changed = asyncio.Event()

    def _status(self, service: str) -> _Response:
        if service not in ("", INFERENCE_SERVICE):
            return _Response(status=_Response.SERVICE_UNKNOWN)
        return _Response(status=_Response.SERVING if self.ready else _Response.NOT_SERVING)

    def _check(self, _call: Call, message: bytes) -> Reply:
        service = parse(health.HealthCheckRequest, message).service
        response = self._status(service)
        if response.status == _Response.SERVICE_UNKNOWN:
            return failure(Code.NOT_FOUND, f"no service is named {service[:100]!r}")
        return Reply(response.SerializeToString())

    async def _watch(self, _call: Call, stream: Stream) -> Reply:
        """Streams the status at each change, until the gateway drains."""
        service = parse(health.HealthCheckRequest, await stream.receive() or b"").service
        while True:
            changed, draining = self._changed, self.draining
            await stream.send(self._status(service).SerializeToString())
            if draining:  # or a watcher would hold the drain up
                return failure(Code.UNAVAILABLE, "the gateway is shutting down")
            await changed.wait()
