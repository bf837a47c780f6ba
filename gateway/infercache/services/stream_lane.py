"""Relays those of a ModelStreamInfer call's requests that the cache does not answer."""

from collections import deque

from infercache.apis.kserve.grpc import KSERVE_GRPC
from infercache.cache.asking import steered
from infercache.cache.plan import Mode, Plan
from infercache.models.state import Model
from infercache.protocol.call import Call
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.status import Metadata, Reply
from infercache.services.relay import Destination, pipe
from infercache.services.stream_order import ReplyOrder
from infercache.upstream.replicas import Placement, Replicas


class Lane:
    """One upstream stream, which stays on the replica that its first request would go to.

    Decoupled models get a lane of their own. The other lane then gives exactly one reply to each
    request, so its replies can be put in order without being read.
    """

    def __init__(self, call: Call, order: ReplyOrder, replicas: Replicas, is_ordered: bool) -> None:
        self.is_ordered = is_ordered
        self.is_closed = False
        """Whether it will be given no more requests."""
        self.unsent: deque[tuple[InferRequest, Model]] = deque()
        self._call = call
        self._order = order
        self._destination = Destination(replicas)
        self._first: bytes | None = None

    async def run(self) -> Reply:
        """Relays both ways, and returns the upstream's status."""
        if self.unsent:
            self._destination.affinity = self.unsent[0][0].affinity(self._call.peer)
            self._first, self._destination.placement = await self._steer_next()
        return await pipe(self._call, self, self._destination)

    async def receive(self) -> bytes | None:
        """Waits for the next request to send upstream. Returns None after the last."""
        if self._first is not None:
            first, self._first = self._first, None
            self._order.notify()
            return first
        while not self.unsent:
            if self.is_closed:
                return None
            await self._order.changed()
        message, _ = await self._steer_next()
        self._order.notify()
        return message

    @property
    def is_behind(self) -> bool:
        """Whether it holds a request that the upstream has yet to be sent."""
        return bool(self.unsent) or self._first is not None

    async def send_initial(self, metadata: Metadata) -> None:
        self._order.initial = metadata
        self._order.notify()

    async def send(self, message: bytes) -> None:
        """Takes a reply from the upstream, and waits while too many are unsent."""
        order = self._order
        if self.is_ordered:
            order.add_relayed(message)
        else:
            order.add(order.unordered, message)
        while not (order.wants_relayed if self.is_ordered else order.wants_unordered):
            await order.changed()

    async def _steer_next(self) -> tuple[bytes, Placement | None]:
        """Takes the next request, and notes its sequence and its prefix on the lane's replica.

        Returns what to send, and how to place the request if there is no replica yet.
        """
        request, model = self.unsent[0]
        destination, replica = self._destination, self._destination.replica
        if replica is not None and request.envelope.sequence is not None:
            destination.replicas.place(request.envelope.sequence, replica)
        message: object = request.message
        placement = None
        if model.policy.has_prefixes:
            plan = Plan(Mode.BYPASS, KSERVE_GRPC, self._call, request, model)
            affinity = destination.affinity if replica is None else None
            message, placement = await steered(plan, affinity, replica)
        assert isinstance(message, bytes)
        self.unsent.popleft()
        return message, placement
