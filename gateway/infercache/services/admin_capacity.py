"""The admin RPCs that decide what the cache holds: Pin, Unpin, ListPins, Warm and Resize."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinned_request import Pin
from infercache.capacity.pinning import PinState
from infercache.capacity.sizing import Sizing
from infercache.config.routes import Route
from infercache.protocol.call import Call
from infercache.protocol.outcome import Status, settled
from infercache.protocol.status import Code, RpcError, failure
from infercache.services.admin_calls import AdminMethods
from infercache.services.described_calls import read_call
from infercache.services.inference import Inference
from infercache_backends.store import LocalCapacity
from infercache_protos import admin


@dataclass
class AdminCapacity:
    """Serves Pin, Unpin, ListPins, Warm and Resize."""

    _saved: PinStore
    _sizing: Sizing
    _local: LocalCapacity
    _inference: Inference
    _routes: Sequence[Route]

    def add_to(self, methods: AdminMethods) -> None:
        methods.add("Pin", admin.PinRequest, self._pin)
        methods.add("Unpin", admin.UnpinRequest, self._unpin)
        methods.add("ListPins", admin.ListPinsRequest, self._list_pins)
        methods.add("Warm", admin.WarmRequest, self._warm)
        methods.add("Resize", admin.ResizeRequest, self._resize)

    async def _pin(self, request: admin.PinRequest) -> admin.PinResponse:
        state, keeping = await self._saved.pin(self._pin_of(request))
        return admin.PinResponse(pin=_describe(state), keeping=keeping)

    async def _unpin(self, request: admin.UnpinRequest) -> admin.UnpinResponse:
        pin_id = request.id or self._pin_of(request.pin).id
        return admin.UnpinResponse(id=pin_id, found=await self._saved.unpin(pin_id))

    async def _list_pins(self, _request: admin.ListPinsRequest) -> admin.ListPinsResponse:
        pins = self._saved.pins
        listed = map(_describe, pins.by_id.values())
        return admin.ListPinsResponse(pins=listed, bytes=pins.used, budget=pins.budget)

    async def _warm(self, request: admin.WarmRequest) -> admin.WarmResponse:
        """Answers a described call through the cache, so that its exact answer is stored."""
        api, read, headers = read_call(request.call, self._routes)
        outcome = await settled(self._inference.infer_on_behalf(api, Call.on_behalf(headers), read))
        if outcome.status is Status.SIMILAR:  # which stores nothing
            call = Call.on_behalf((*headers, (b"cache-control", b"no-cache")))
            outcome = await settled(self._inference.infer_on_behalf(api, call, read))
        error = outcome.problem if outcome.failed else ""
        return admin.WarmResponse(status=outcome.status, reason=outcome.reason or "", error=error)

    async def _resize(self, request: admin.ResizeRequest) -> admin.ResizeResponse:
        before, size = self._local.capacity, None if request.auto else request.bytes
        try:
            self._sizing.resize(size, self._saved.pins.committed())
        except ValueError as error:
            raise RpcError(failure(Code.FAILED_PRECONDITION, str(error))) from None
        return admin.ResizeResponse(
            previous_bytes=before, bytes=self._local.capacity, auto=self._sizing.is_auto
        )

    def _pin_of(self, request: admin.PinRequest) -> Pin:
        """Returns the pin for the call that an RPC describes."""
        files = {name.lower(): Path(path) for name, path in request.metadata_files.items()}
        return self._saved.pins.known_as(Pin.of(*read_call(request.call, self._routes), files))


def _describe(state: PinState) -> admin.PinInfo:
    return admin.PinInfo(
        id=state.pin.id,
        model=state.pin.request.model_name,
        bytes=state.size,
        kept_in="config" if state.from_config else state.saved_in or "memory",
        problem=state.problem,
    )
