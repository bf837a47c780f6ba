"""Wires the REST port. It is imported only if `rest_listen` is set."""

from functools import partial

from infercache.app.serving import Serving
from infercache.frontends.http.bodies import Bodies
from infercache.frontends.http.connection import Handlers
from infercache.frontends.http.delivery import Deliveries
from infercache.frontends.http.inferences import Inferences
from infercache.frontends.http.posts import Posts
from infercache.frontends.http.relay import HttpRelay, send_load
from infercache.frontends.http.rpcs import Rpcs
from infercache.frontends.http.server import RestListener
from infercache.frontends.http.targets import Kind
from infercache.services.handlers import RpcHandlers


class RestPort:
    """The listener, and what only it uses."""

    def __init__(self, parts: Serving, routes: RpcHandlers) -> None:
        settings, models, tracing = parts.settings, parts.models, parts.tracing
        self._bodies = bodies = Bodies(settings.limits.message_size)
        infer = tracing.unary(parts.inference.infer, "http") if tracing else parts.inference.infer
        post = tracing.unary(parts.inference.post, "http") if tracing else parts.inference.post
        routes = tracing.methods(routes, "http") if tracing else routes
        relay = HttpRelay(
            models,
            parts.http_catalogs,
            parts.done_once(
                "load over HTTP", partial(send_load, models, parts.http_catalogs, parts.after_load)
            ),
            parts.chores,
            lambda handler: tracing.stream(handler, "http") if tracing else handler,
            parts.totals,
            bodies,
        )
        deliveries = Deliveries(models)
        posts, is_stored = Posts(models, post, bodies), parts.inference.is_stored
        inferences = Inferences(models, deliveries, infer, is_stored, posts, relay, bodies)
        serve: Handlers = {
            Kind.ROUTE: posts.serve_route,
            Kind.INFERENCE: inferences.serve,
            Kind.RPC: Rpcs(models, deliveries, routes, relay, bodies).serve,
            Kind.OTHER: relay.serve,
        }
        gauges = parts.board.ports[1] if parts.board else None
        self.listener = RestListener(serve, settings.routes, settings.limits, settings.tls, gauges)

    def close(self) -> None:
        self._bodies.close()
