"""Keeps the pins made through the admin service in a store, so that they survive a restart."""

import asyncio
from dataclasses import dataclass, field
from os.path import realpath
from pathlib import Path

from infercache.capacity.pinned_request import Pin, ReadPacked
from infercache.capacity.pinning import Pins, PinState
from infercache.protocol.status import Code, RpcError, failure
from infercache.telemetry.logs import log
from infercache_backends.store import Records, StoreError

TABLE = "pins"


@dataclass
class PinStore:
    """Pins and unpins, and writes each change to the records if there are any."""

    pins: Pins
    _records: Records | None
    _secrets_dir: Path | None
    _read_packed: ReadPacked
    _changing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Orders changes to the records, so that an erasure cannot overtake the write it undoes."""

    async def load(self) -> None:
        """Adds the saved pins. Raises StoreError."""
        if self._records is None:
            return
        for name, record in (await self._records.read(TABLE)).items():
            if (pin := Pin.decode(name, record, self._read_packed)) and not self._stray_file(pin):
                state = self.pins.include(pin)
                state.from_admin, state.saved_in = True, self._records.name
            else:
                why = "damaged, or names a stray file"
                log.warning("saved pin ignored", pin=name[:32], why=why)

    async def saved_elsewhere(self) -> list[PinState]:
        """Returns the pins that other gateways have saved since our start. Raises StoreError."""
        records = await self._records.read(TABLE) if self._records else {}
        others = {name: record for name, record in records.items() if name not in self.pins.by_id}
        pins = (Pin.decode(name, record, self._read_packed) for name, record in others.items())
        return [PinState(pin) for pin in pins if pin]

    async def pin(self, pin: Pin) -> tuple[PinState, str]:
        """Adds a pin and saves it. Returns its state, and a sentence on where it is kept."""
        if stray := self._stray_file(pin):
            problem = f"{stray} is not in the gateway's pin_secrets_dir; set that, and put it there"
            raise RpcError(failure(Code.PERMISSION_DENIED, problem))
        state = await self.pins.add(pin)
        if self._records is None:
            return state, "kept in memory only: there is no disk or Redis tier to save it in"
        if header := pin.credential:
            return state, (
                f"kept in memory only: {header} looks like a credential, which is never stored; "
                "name a secret file for it to have the pin survive a restart"
            )
        try:
            async with self._changing:
                self.pins.check_still_pinned(state)
                await self._records.write(TABLE, {pin.id: pin.encode()})
        except StoreError as error:
            return state, f"kept in memory only: {self._records.name} failed ({error})"
        state.saved_in = self._records.name
        return state, f"saved in {state.saved_in}, so it survives a restart"

    async def unpin(self, pin_id: str) -> bool:
        """Removes a pin, and returns whether this gateway had it.

        Its record is erased either way, as another gateway may have saved it.
        """
        state = self.pins.by_id.get(pin_id)
        if state and state.from_config:
            problem = "this pin is in the configuration file; remove it there"
            raise RpcError(failure(Code.FAILED_PRECONDITION, problem))
        if (records := self._records) is not None:
            try:
                async with self._changing:
                    await records.erase(TABLE, [pin_id])
            except StoreError as error:
                problem = f"still pinned: it could not be erased from {records.name} ({error})"
                raise RpcError(failure(Code.ABORTED, problem)) from None
        self.pins.remove(pin_id)
        return state is not None

    def _stray_file(self, pin: Pin) -> Path | None:
        """Returns a header file of the pin that is outside `pin_secrets_dir`, if there is one.

        Such a pin could send any file upstream.
        """
        folder = self._secrets_dir
        for _, path in pin.metadata_files:
            if (
                folder is None
                or "\0" in str(path)
                # Not Path.resolve, which raises on a loop of links.
                or not Path(realpath(path)).is_relative_to(realpath(folder))
            ):
                return path
        return None
