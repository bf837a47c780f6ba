"""The admin RPCs that decide what the cache holds: Pin, Unpin, ListPins, Warm and Resize."""

import time
from collections.abc import Callable
from pathlib import Path

from infercache.cache.outcome import Answer, settled
from infercache.capacity.pin_store import SavedPins
from infercache.capacity.pinned_request import Pin
from infercache.capacity.pinning import Held
from infercache.capacity.sizing import Sizing
from infercache.protocol.call import Call
from infercache.protocol.head import HeadReader
from infercache.protocol.status import Code, Metadata, RpcError, failure
from infercache.services.admin_calls import AdminRoutes, headers_of
from infercache.services.inference import Inference
from infercache.telemetry.outcomes import Status
from infercache_backends.memory.store import MemoryStore
from infercache_protos import admin


class AdminCapacity:
    def __init__(
        self,
        saved: SavedPins,
        sizing: Sizing,
        committed: Callable[[], int],
        local: MemoryStore,
        inference: Inference,
        heads: HeadReader,
    ) -> None:
        self._saved = saved
        self._sizing = sizing
        self._committed = committed
        self._local = local
        self._inference = inference
        self._heads = heads

    def add_to(self, routes: AdminRoutes) -> None:
        routes.add("Pin", admin.PinRequest, self._pin)
        routes.add("Unpin", admin.UnpinRequest, self._unpin)
        routes.add("ListPins", admin.ListPinsRequest, self._list_pins)
        routes.add("Warm", admin.WarmRequest, self._warm)
        routes.add("Resize", admin.ResizeRequest, self._resize)

    async def _pin(self, request: admin.PinRequest) -> admin.PinResponse:
        held, keeping = await self._saved.pin(_pin_of(request))
        return admin.PinResponse(pin=_describe(held), keeping=keeping)

    async def _unpin(self, request: admin.UnpinRequest) -> admin.UnpinResponse:
        pin_id = request.id or _pin_of(request.pin).id
        return admin.UnpinResponse(id=pin_id, found=await self._saved.unpin(pin_id))

    async def _list_pins(self, _request: admin.ListPinsRequest) -> admin.ListPinsResponse:
        pins = self._saved.pins
        listed = map(_describe, pins.held.values())
        return admin.ListPinsResponse(pins=listed, bytes=pins.used, budget=pins.budget)

    async def _warm(self, request: admin.WarmRequest) -> admin.WarmResponse:
        headers, message = headers_of(request.call), request.call.request.SerializeToString()
        answer = await self._infer(headers, message)
        if answer.outcome.status is Status.SIMILAR:  # which stores nothing
            answer = await self._infer((*headers, (b"cache-control", b"no-cache")), message)
        return admin.WarmResponse(
            status=answer.outcome.status,
            reason=answer.outcome.reason or "",
            error=f"{answer.code.name}: {answer.message}" if answer.code else "",
        )

    async def _infer(self, headers: Metadata, message: bytes) -> Answer:
        call = Call(self._heads.read(headers)[0], headers, time.monotonic(), "")
        return await settled(self._inference.model_infer(call, message))

    async def _resize(self, request: admin.ResizeRequest) -> admin.ResizeResponse:
        before = self._local.capacity
        try:
            self._sizing.resize(None if request.auto else request.bytes, self._committed())
        except ValueError as error:
            raise RpcError(failure(Code.FAILED_PRECONDITION, str(error))) from None
        return admin.ResizeResponse(
            previous_bytes=before, bytes=self._local.capacity, auto=self._sizing.is_auto
        )


def _pin_of(request: admin.PinRequest) -> Pin:
    files = {name.lower(): Path(path) for name, path in request.metadata_files.items()}
    return Pin.of(request.call.request, headers_of(request.call), files)


def _describe(held: Held) -> admin.PinInfo:
    return admin.PinInfo(
        id=held.pin.id,
        model=held.request.envelope.model_name,
        bytes=held.size,
        kept_in="config" if held.from_config else held.saved_in or "memory",
        problem=held.problem,
    )
