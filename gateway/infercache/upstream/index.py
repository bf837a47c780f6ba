"""Reads one replica's RepositoryIndex, seldom and in the background, as it walks the storage."""

import asyncio
from time import monotonic

from infercache.telemetry.background import Background
from infercache.upstream.pace import Pace
from infercache.upstream.questions import Questions, RefusedError, UnreachableError
from infercache_protos import inference

Listing = dict[str, frozenset[str]]
"""The versions of each model by name. The set is empty for a model without versions."""

_SHARE = 0.01
_WAIT_SECONDS = 3.0
_TIMEOUT_SECONDS = 60.0


class Index:
    """Keeps the last listing of ready models that a replica gave."""

    def __init__(self, questions: Questions, background: Background, period: float) -> None:
        self.listing: Listing | None = {}
        """The listing: empty until the index has been read, and None if the server refuses it."""
        self.pace = Pace(_SHARE, period)
        self.is_wanted = True
        """Whether to read the index at the next update, even if its pace says to wait."""
        self._questions = questions
        self._background = background
        self._reading: asyncio.Task[None] | None = None

    async def update(self, round_trip: float) -> None:
        """Reads the index if that is due.

        A slow read is not waited for, and its listing shows in a later survey.
        """
        if self._reading or not (self.is_wanted or self.pace.is_due):
            return
        waits = self.is_wanted or self.pace.cost < _WAIT_SECONDS
        self.is_wanted = False
        self._reading = self._background.spawn(self._read(round_trip))
        if waits:
            await asyncio.wait([self._reading], timeout=_WAIT_SECONDS)

    async def settle(self) -> None:
        """Waits for a reading that is under way."""
        if self._reading:
            await asyncio.wait([self._reading])

    async def _read(self, round_trip: float) -> None:
        """Calls RepositoryIndex, stores the listing, and records how long the server took."""
        request, began = inference.RepositoryIndexRequest(ready=True), monotonic()
        try:
            reply = await self._questions.ask(
                request, inference.RepositoryIndexResponse, _TIMEOUT_SECONDS
            )
        except UnreachableError:
            # Cheaper calls say whether the replica is down. If it is not, names are all there is.
            if self._questions.replica.connected:
                self.listing = self.listing or None
        except RefusedError:
            self.listing = None
        else:
            versions: dict[str, set[str]] = {}
            for model in reply.models:
                if model.state.removeprefix("State.") == "READY":
                    versions.setdefault(model.name, set()).add(model.version)
            self.listing = {
                name: frozenset(() if found == {""} else found) for name, found in versions.items()
            }
        finally:
            self._reading = None
            self.pace.spent(monotonic() - began - round_trip)
