"""Builds the REST port's listener. This module is imported only if `rest_listen` is set."""

from infercache.app.control import ControlPlane
from infercache.app.runtime import Runtime
from infercache.app.upstreams import Upstreams
from infercache.frontends.http.bodies import Bodies
from infercache.frontends.http.connection import Handlers
from infercache.frontends.http.delivery import Deliveries
from infercache.frontends.http.inferences import Inferences
from infercache.frontends.http.model_list import ModelList
from infercache.frontends.http.posts import Posts
from infercache.frontends.http.relay import HttpRelay
from infercache.frontends.http.rpcs import Rpcs
from infercache.frontends.http.server import RestListener
from infercache.frontends.http.targets import Kind
from infercache.models.table import ModelTable
from infercache.services.handlers import RpcHandlers
from infercache.services.inference import Inference


class RestPort:
    """The REST listener, with the handlers and the body decoder that only it uses."""

    def __init__(
        self,
        runtime: Runtime,
        upstreams: Upstreams,
        models: ModelTable,
        control: ControlPlane,
        inference: Inference,
        rpcs: RpcHandlers,
    ) -> None:
        settings, tracing = runtime.settings, runtime.tracing
        self._bodies = bodies = Bodies(settings.limits.message_size)
        models.on_change.append(bodies.renditions.clear)
        infer = tracing.unary(inference.infer, "http") if tracing else inference.infer
        post = tracing.unary(inference.post, "http") if tracing else inference.post
        rpcs = tracing.methods(rpcs, "http") if tracing else rpcs
        relay = HttpRelay(
            models,
            upstreams.http_catalogs,
            control.send_http_load,
            runtime.chores,
            lambda handler: tracing.stream(handler, "http") if tracing else handler,
            control.totals,
            bodies,
            inference.count_relayed,
        )
        deliveries = Deliveries(models)
        posts, is_stored = Posts(models, post, bodies), inference.is_stored
        inferences = Inferences(models, deliveries, infer, is_stored, posts, relay, bodies)
        serve: Handlers = {
            Kind.ROUTE: posts.serve_route,
            Kind.INFERENCE: inferences.serve,
            Kind.RPC: Rpcs(models, deliveries, rpcs, relay, bodies).serve,
            Kind.MODEL_LIST: ModelList(upstreams.http_catalogs).serve,
            Kind.OTHER: relay.serve,
        }
        gauges = runtime.shared_counters.ports[1] if runtime.shared_counters else None
        self.listener = RestListener(serve, settings.routes, settings.limits, settings.tls, gauges)
        models.on_reload.append(deliveries.read_settings)
        models.on_reload.append(lambda: self.listener.change_routes(models.settings.routes))

    def close(self) -> None:
        self._bodies.close()
