"""Lists the calls that cross a channel, in each direction, with the types of their values.

A caller names a method of one of these interfaces, as in `link.tell(SupervisorCalls.forget, key)`,
so mypy checks both ends. Values are pickled, so models and replicas go by name and address.
"""

from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from infercache.app.workers.offers import Offer
from infercache.app.workers.reports import Report
from infercache.app.workers.state import Start, StateChanges
from infercache.config.prefixes import Prompt
from infercache.models.coordinator import Storing
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Metadata, Reply
from infercache.reuse.neighbours import Nearest, Point
from infercache.telemetry.counters import Usage
from infercache.telemetry.transfer import Transfer
from infercache_backends.entry import Fields

if TYPE_CHECKING:
    from infercache.frontends.http.loads import Whole
    from infercache.upstream.http_request import HttpRequest

TallyFields = tuple[str, bytes, float, float, int]
"""The arguments of a `Tally` that follow its replica."""


class Steered(NamedTuple):
    """What the supervisor makes of a prompt."""

    retained: int
    """How many of its tokens the engine should retain."""
    address: str
    """Its replica; empty if the worker must choose."""
    kept: list[str]
    """The ids of the kept prefixes that it starts with."""


class SupervisorCalls(Protocol):
    """What a worker may call: the control plane in plain values, and the tiers that it writes."""

    def store(self, model: str, entries: list[Fields]) -> list[Storing]:
        """Stores new answers in memory, and returns what became of each."""

    def promote(self, model: str, entry: Fields) -> None:
        """Copies an answer that the worker read from a slow tier to memory."""

    def forget(self, key: bytes) -> None:
        """Removes an answer from memory."""

    def count_uses(self, tags: list[int]) -> None:
        """Counts hits on the entries in shared memory that have these tags."""

    def read_tier(self, tier: str, keys: Sequence[bytes]) -> Awaitable[list[Fields | None]]:
        """Looks keys up in a slow tier that only the supervisor has open."""

    def write_tier(self, tier: str, entries: Sequence[Fields]) -> bool:
        """Queues entries for such a tier. Returns True, as a call that fails gives None."""

    def tally(self, model: str, address: str, reply: TallyFields) -> None:
        """Notes a sound reply from the replica at this address."""

    def note_unsplittable(self, model: str, kind: int, reason: Reason) -> None:
        """Notes that the model's replies to this kind of request cannot be cached by rows."""

    def retire_changed(self, model: str, generation: bytes) -> None:
        """Retires a generation of answers that turned out to be from two different models."""

    def steer(self, model: str, prompt: Prompt | None, address: str | None) -> Steered:
        """Notes a prompt, and chooses its replica unless an address is given."""

    def note_answer(self, model: str, kept: list[str], frame: bytes, usage: Usage | None) -> None:
        """Notes that an engine has answered a call which used these kept prefixes."""

    def nearest(self, point: Point) -> Awaitable[Nearest | None]:
        """Finds the stored answer whose request's vector is nearest."""

    def index(self, model: str, key: bytes, message: bytes, point: Point) -> None:
        """Indexes a stored answer by its request's vector."""

    def verify(self, offer: Offer) -> Awaitable[float | None]:
        """Verifies a worker's sampled hit if that is due. Returns when the model is next due."""

    def discover(self, model: str) -> Awaitable[None]:
        """Looks for a model that the worker does not know, and publishes it if it is found."""

    def send_load(
        self, method: str, message: bytes, metadata: Metadata, timeout: float | None
    ) -> Awaitable[Reply]:
        """Sends a gRPC load or unload to every replica."""

    def send_http_load(self, model: str, request: "HttpRequest") -> Awaitable["Whole"]:
        """Sends a REST load or unload to every replica."""

    def count_lookups(self) -> Awaitable[dict[str, Transfer]]:
        """Returns the whole gateway's hits and misses, by model."""


class WorkerCalls(Protocol):
    """What a supervisor may call. Only `heartbeat` may come before `start` has succeeded."""

    def heartbeat(self) -> None:
        """Does nothing. The call and its reply show each side that the other is alive."""

    def start(self, start: Start) -> Awaitable[str]:
        """Builds the worker and has it listen. Returns the problem, or an empty string."""

    def adopt(self, changes: StateChanges) -> bool:
        """Applies changes to the worker's state. Returns True, as a call that fails gives None."""

    def report(self) -> Report:
        """Returns what the worker has counted since its last report, and what it holds now."""

    def give_sample(self, model: str, behind: str) -> Offer | None:
        """Hands over the sampled hit that the worker would next have had verified.

        `behind` is the `Api.model_behind` to take it for. The result is None for an unknown model.
        """

    def quiesce(self) -> Awaitable[None]:
        """Waits until the worker holds no retired answer, and has none left to write."""

    def drain(self) -> Awaitable[Report]:
        """Finishes the worker's calls and closes its parts. Returns its last report."""
