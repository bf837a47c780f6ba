"""The default gRPC listener."""

from infercache.config.settings import Limits, ListenerTls
from infercache.frontends.accepting import AcceptingListener
from infercache.frontends.grpc.headers import HeaderReader
from infercache.frontends.grpc.nghttp2.connection import Connection
from infercache.services.handlers import RpcHandlers
from infercache.shared_counters import PortGauges
from infercache.transport.tls import server_context


class Nghttp2Listener(AcceptingListener):
    """Serves methods over HTTP/2."""

    def __init__(
        self,
        methods: RpcHandlers,
        headers: HeaderReader,
        limits: Limits,
        tls: ListenerTls | None,
        gauges: PortGauges | None = None,
    ) -> None:
        super().__init__(limits, server_context(tls) if tls else None, gauges)
        self.methods, self.headers = methods, headers

    def new_connection(self) -> Connection:
        return Connection(self)
