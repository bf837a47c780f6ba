"""Keeps a sequence, or a client's shared memory, on one server over both protocols.

An upstream's `addresses` and its `urls` are balanced apart, as two sets of replicas. Left so, a
region registered over gRPC would be unknown to the server that gets the inference over REST.
"""

from infercache.config.units import split_address
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Replicas


def align(affinity: bytes, over_grpc: Replicas, over_http: Replicas) -> None:
    """Sends `affinity` to the gRPC and HTTP ports of the same server, if they can be paired."""
    if not (over_grpc.all and over_http.all):
        return
    # gRPC leads: it is polled, so it knows better whether a server still holds its state.
    twin = _twin(over_grpc.pick(affinity), over_grpc, over_http)
    if twin is not None and twin.reachable:
        over_http.place(affinity, twin)
    elif (twin := _twin(over_http.pick(affinity), over_http, over_grpc)) is not None:
        over_grpc.place(affinity, twin)  # or the calls would move when that HTTP port opens


def _twin(replica: Replica, own: Replicas, others: Replicas) -> Replica | None:
    """Finds a server's other port by its IP address. Several on one host pair up in order."""
    host = split_address(replica.address)[0]
    beside, candidates = (
        [each for each in side.all if split_address(each.address)[0] == host]
        for side in (own, others)
    )
    return candidates[beside.index(replica)] if len(candidates) == len(beside) else None
