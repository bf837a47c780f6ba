"""The REST port."""

from collections.abc import Callable, Sequence

from infercache.config.routes import Route
from infercache.config.settings import Limits, ListenerTls
from infercache.frontends.accepting import AcceptingListener
from infercache.frontends.http.connection import Connection, Handlers
from infercache.frontends.http.exchange import Exchange
from infercache.frontends.http.head_cache import HeadCache
from infercache.frontends.http.heads import HeadReader
from infercache.frontends.http.responses import Response
from infercache.shared_counters import PortGauges
from infercache.transport.tls import HTTP_1, server_context


class RestListener(AcceptingListener):
    """Serves each kind of request with its handler, over HTTP/1.1."""

    def __init__(
        self,
        serve: Handlers,
        routes: Sequence[Route],
        limits: Limits,
        tls: ListenerTls | None,
        gauges: PortGauges | None,
    ) -> None:
        super().__init__(limits, server_context(tls, HTTP_1) if tls else None, gauges)
        self.serve = serve
        self.on_refusal: Callable[[Exchange, Response], None] = lambda *_: None
        """Is told of each request that a connection answers by itself, as one past a limit."""
        self.heads, self.head_cache = HeadReader(routes), HeadCache()

    def change_routes(self, routes: Sequence[Route]) -> None:
        """Serves these routes from now on, on the connections that are open too."""
        if routes != self.heads.routes:
            self.heads.change_routes(routes)
            self.head_cache.known.clear()

    def new_connection(self) -> Connection:
        return Connection(self)
