"""The REST port."""

from collections.abc import Sequence

from infercache.board import PortGauges
from infercache.config.routes import Route
from infercache.config.settings import Limits, ListenerTls
from infercache.frontends.accepting import AcceptingListener
from infercache.frontends.rest.connection import Connection, Handlers
from infercache.frontends.rest.heads import HeadReader
from infercache.frontends.rest.openings import Openings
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
        self.heads, self.openings = HeadReader(routes), Openings()

    def new_connection(self) -> Connection:
        return Connection(self)
