"""Opens gRPC channels to an upstream's replicas."""

import grpc

from infercache.config.settings import Limits


class Dialer:
    def __init__(self, limits: Limits) -> None:
        # No keepalive pings: Triton hangs up on them. The catalog's polls find dead replicas.
        self._options = [
            ("grpc.max_receive_message_length", limits.message_size),
            ("grpc.max_send_message_length", -1),
            ("grpc.max_metadata_size", limits.metadata_size),
            ("grpc.absolute_max_metadata_size", limits.metadata_size),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
        ]

    def dial(self, address: str, authority: str) -> grpc.aio.Channel:
        """`authority` is the configured name, which proxies route on."""
        options = [*self._options, ("grpc.default_authority", authority)]
        return grpc.aio.insecure_channel(address, options)
