"""The bytes of requests and replies that the gateway holds for calls in flight."""

from infercache.protocol.status import RpcError, over_limit


class ByteBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def check(self, held_by_connection: int, more: int = 0) -> None:
        """One connection may take half, so that a client that stops reading starves no other."""
        if self.used + more > self.limit:
            what = f"calls in flight hold over {self.limit} bytes"
            raise RpcError(over_limit("bytes_in_flight", what))
        if held_by_connection + more > self.limit // 2:
            what = f"this connection's calls hold over half of {self.limit} bytes"
            raise RpcError(over_limit("bytes_in_flight", what))
