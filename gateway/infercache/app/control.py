"""Defines the control plane: all that a data plane needs and that happens once for the gateway.

A lone process has a `LocalControlPlane`, and calls it directly. A worker has a
`RemoteControlPlane`, which passes each call to its supervisor's. No caller knows which it has.
"""

from typing import TYPE_CHECKING, Protocol

from infercache.coherence.sampling import Sampling
from infercache.models.coordinator import Coordinator
from infercache.protocol.status import Metadata, Reply
from infercache.reuse.neighbours import NeighbourIndex
from infercache.telemetry.counters import Counters

if TYPE_CHECKING:
    from infercache.frontends.http.loads import Whole
    from infercache.upstream.http_request import HttpRequest


class ControlPlane(Protocol):
    """The work that happens once. Each attribute is the part of it that one lower layer sees."""

    coordinator: Coordinator
    """Stores answers, tallies replies and keeps routing state, for the cache core."""
    sampling: Sampling
    """Chooses hits, and has them verified."""
    neighbour_index: NeighbourIndex
    """Finds and indexes the requests of similar answers."""

    async def discover(self, name: str) -> None:
        """Looks for a model that is not known, and makes it ready for use if it is found."""

    async def send_load(
        self, method: str, message: bytes, metadata: Metadata, timeout: float | None
    ) -> Reply | None:
        """Sends a gRPC load or unload to every replica, and retires the model's answers.

        It is seen through even if the calling worker dies. None means that the gateway is ending.
        """

    async def send_http_load(self, model: str, request: "HttpRequest") -> "Whole | None":
        """Does what `send_load` does, for a load or unload that came over REST."""

    async def totals(self) -> Counters:
        """Returns the counters of the whole gateway, brought up to date."""
