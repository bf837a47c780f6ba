"""The replicas of an upstream that is never to be called."""

from typing import Final

from infercache.protocol.outcome import Outcome, Reason, Status
from infercache.protocol.status import Code, RpcError, failure
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Replicas

_NOT_RECORDED: Final = failure(
    Code.NOT_FOUND,
    "the gateway is offline, and no answer to this call was recorded; "
    "send it once through a gateway that has the upstream, the same rules and the same store",
)


class NoReplicas(Replicas):
    """Stands in for an offline upstream's replicas, and fails every call as not recorded."""

    def usable(self) -> list[Replica]:
        raise RpcError(Outcome.of(_NOT_RECORDED, Status.MISS, Reason.OFFLINE))
