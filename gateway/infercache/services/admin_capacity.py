"""The admin RPCs that decide what the cache holds: Pin, Unpin, ListPins, Warm and Resize."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinned_request import Pin
from infercache.capacity.pinning import PinState
from infercache.capacity.sizing import Sizing
from infercache.config.routes import Route
from infercache.models.table import ModelTable
from infercache.protocol.call import Call
from infercache.protocol.outcome import Reason, Status, settled
from infercache.protocol.status import Code, RpcError, failure
from infercache.services.admin_calls import AdminMethods
from infercache.services.described_calls import Described, other_spellings, read_call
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
    _models: ModelTable

    @property
    def _routes(self) -> Sequence[Route]:
        return self._models.settings.routes

    def add_to(self, methods: AdminMethods) -> None:
        methods.add("Pin", admin.PinRequest, self._pin)
        methods.add("Unpin", admin.UnpinRequest, self._unpin)
        methods.add("ListPins", admin.ListPinsRequest, self._list_pins)
        methods.add("Warm", admin.WarmRequest, self._warm)
        methods.add("Resize", admin.ResizeRequest, self._resize)

    async def _pin(self, request: admin.PinRequest) -> admin.PinResponse:
        """Pins a call, and the other spellings of it that clients are likely to send."""
        pin, *others = self._pins_of(request)
        state, keeping = await self._saved.pin(pin)
        for other in others:
            try:
                keeping += (
                    f"; another client's spelling is {(await self._saved.pin(other))[0].pin.id}"
                )
            except RpcError as error:
                keeping += f"; another client's spelling is not pinned ({error})"
        return admin.PinResponse(pin=_describe(state), keeping=keeping)

    async def _unpin(self, request: admin.UnpinRequest) -> admin.UnpinResponse:
        ids = [request.id] if request.id else [pin.id for pin in self._pins_of(request.pin)]
        found = [pin_id for pin_id in ids if await self._saved.unpin(pin_id)]
        return admin.UnpinResponse(id=(found or ids)[0], found=bool(found))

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
        told = admin.WarmResponse(status=outcome.status, reason=outcome.reason or "", error=error)
        if not error and outcome.reason in (None, Reason.SHADOW):
            for api, read, headers in self._likely_spellings(request.call):
                # The server may refuse a spelling that none of its clients use, which is no fault.
                other = await self._inference.fill_on_behalf(api, Call.on_behalf(headers), read)
                if other.status in (Status.MISS, Status.PARTIAL) and not other.failed:
                    told.status = other.status
        return told

    async def _resize(self, request: admin.ResizeRequest) -> admin.ResizeResponse:
        before, size = self._local.capacity, None if request.auto else request.bytes
        try:
            self._sizing.resize(size, self._saved.pins.committed())
        except ValueError as error:
            raise RpcError(failure(Code.FAILED_PRECONDITION, str(error))) from None
        return admin.ResizeResponse(
            previous_bytes=before, bytes=self._local.capacity, auto=self._sizing.is_auto
        )

    def _likely_spellings(self, call: admin.ClientCall) -> list[Described]:
        return [other for other, _ in other_spellings(call, self._routes, only_likely=True)]

    def _pins_of(self, request: admin.PinRequest) -> list[Pin]:
        """Returns the pins for the call that an RPC describes, and for its likely spellings."""
        files = {name.lower(): Path(path) for name, path in request.metadata_files.items()}
        calls = [read_call(request.call, self._routes), *self._likely_spellings(request.call)]
        return [self._saved.pins.known_as(Pin.of(*call, files)) for call in calls]


def _describe(state: PinState) -> admin.PinInfo:
    return admin.PinInfo(
        id=state.pin.id,
        model=state.pin.request.model_name,
        bytes=state.size,
        kept_in="config" if state.from_config else state.saved_in or "memory",
        problem=state.problem,
    )
