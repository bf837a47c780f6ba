"""Wires the REST port. It is imported only if `rest_listen` is set."""

from typing import TYPE_CHECKING

from infercache.app.parts import Parts
from infercache.frontends.rest.bodies import Bodies
from infercache.frontends.rest.connection import Handlers
from infercache.frontends.rest.inferences import Inferences
from infercache.frontends.rest.posts import Posts
from infercache.frontends.rest.relay import HttpRelay
from infercache.frontends.rest.rpcs import Rpcs
from infercache.frontends.rest.server import RestListener
from infercache.frontends.rest.targets import Kind
from infercache.services.routes import Routes

if TYPE_CHECKING:
    from infercache.app.tracing import Tracing


class RestPort:
    """The listener, and what only it uses."""

    def __init__(self, parts: Parts, routes: Routes, tracing: "Tracing | None") -> None:
        settings, models = parts.settings, parts.models
        self._bodies = bodies = Bodies(settings.limits.message_size)
        infer = tracing.unary(parts.inference.infer, "http") if tracing else parts.inference.infer
        post = tracing.unary(parts.inference.post, "http") if tracing else parts.inference.post
        routes = tracing.routes(routes, "http") if tracing else routes
        relay = HttpRelay(
            models,
            parts.http_catalogs,
            parts.invalidation,
            parts.chores,
            lambda handler: tracing.stream(handler, "http") if tracing else handler,
            parts.counters,
        )
        serve: Handlers = {
            Kind.ROUTE: Posts(post, bodies).serve,
            Kind.INFERENCE: Inferences(models, infer, relay.untranslated, bodies).serve,
            Kind.RPC: Rpcs(models, routes, relay, bodies).serve,
            Kind.OTHER: relay.serve,
        }
        self.listener = RestListener(serve, settings.routes, settings.limits, settings.tls)

    def close(self) -> None:
        self._bodies.close()
