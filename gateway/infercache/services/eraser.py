"""Removes the bytes of purged answers from every tier, and says what it could not reach."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinning import PinState
from infercache.capacity.sweeping import Sweeper
from infercache.coherence.generation_sync import POLL_SECONDS
from infercache.protocol.status import RpcError
from infercache.telemetry.logs import log
from infercache_backends.erasure import Erasure, Progress
from infercache_backends.store import StoreError
from infercache_backends.tiers.slow import SlowTier
from infercache_backends.tiers.stack import LOCAL
from infercache_protos import admin


@dataclass
class Eraser:
    """Erases purged answers from every tier, one erasure at a time."""

    _sweeper: Sweeper
    _tiers: Sequence[SlowTier]
    _saved_pins: PinStore
    _quiesce: Callable[[], Awaitable[None]]
    """Returns once no process of this gateway holds, or is about to write, a retired answer."""
    _is_shared: bool
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    _now: tuple[str, Progress] = field(default_factory=lambda: ("", Progress()))

    async def pins(self, report: admin.Erasure) -> list[PinState]:
        """Returns this gateway's pins, and those that other gateways have saved."""
        try:
            saved = await self._saved_pins.saved_elsewhere()
        except StoreError as error:
            saved = []
            report.failures.append(f"the saved pins could not be read ({error})")
        return [*self._saved_pins.pins.by_id.values(), *saved]

    async def read_progress(self, _request: admin.GetErasureRequest) -> admin.ErasureProgress:
        """Answers GetErasure with the tier that is being erased, and how far it has come."""
        tier, progress = self._now
        return admin.ErasureProgress(tier=tier, checked=progress.checked, total=progress.total)

    async def erase(self, erasure: Erasure, report: admin.Erasure, *, keeps_pins: bool) -> None:
        """Erases the matching entries from each tier in turn, and notes the results in `report`."""
        async with self._turn:
            if keeps_pins:
                self._note_pins_kept(erasure, report)
            if self._is_shared:  # other gateways write such answers until they hear of the purge
                await asyncio.sleep(2 * POLL_SECONDS)
            await self._quiesce()
            self._now = LOCAL, (progress := Progress())
            await self._sweeper.erase(erasure, progress)
            report.entries[LOCAL] = progress.erased
            for tier in self._tiers:
                await self._erase_from(tier, erasure, report)
            self._now = "", Progress()
        log.info("answers erased", entries=dict(report.entries), failures=len(report.failures))

    async def _erase_from(self, tier: SlowTier, erasure: Erasure, report: admin.Erasure) -> None:
        self._now = tier.name, (progress := Progress())
        try:
            await tier.store.erase_entries(erasure, progress)
        except StoreError as error:
            report.failures.append(f"{tier.name} could not be erased ({error})")
        else:
            report.entries[tier.name] = progress.erased

    def _note_pins_kept(self, erasure: Erasure, report: admin.Erasure) -> None:
        """Says in the report how many pins will compute their erased answers again."""
        names = (pin.pin.request.model_name for pin in self._saved_pins.pins.by_id.values())
        if kept := sum(erasure.groups is None or name in erasure.groups for name in names):
            report.notes.append(
                f"{kept} pins keep their requests, and are answered again; unpin them first"
            )

    async def unpin(self, pins: list[PinState], report: admin.Erasure) -> None:
        """Removes the pins that an erasure covers, and notes any failure in `report`.

        Call it before the purge, or each pin would fetch its answer again, under a key that is
        spared.
        """
        for state in pins:
            try:
                await self._saved_pins.unpin(state.pin.id)
                report.pins += 1
            except RpcError as error:
                why = error.reply.message.removeprefix("infercache: ")
                report.failures.append(f"pin {state.pin.id} keeps its request and answer: {why}")
