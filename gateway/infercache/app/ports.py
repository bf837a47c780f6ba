"""What each port serves, and on which listener."""

from collections.abc import Callable

from infercache.app.parts import Parts
from infercache.frontends.grpc.nghttp2.server import Nghttp2Listener
from infercache.frontends.listener import Listener
from infercache.frontends.ops import HttpListener
from infercache.services import instruments
from infercache.services.admin import Admin
from infercache.services.admin_calls import ADMIN_SERVICE, AdminRoutes
from infercache.services.admin_capacity import AdminCapacity
from infercache.services.admin_prefixes import AdminPrefixes
from infercache.services.explain import Explainer
from infercache.services.health import HEALTH_SERVICE
from infercache.services.index import MergedIndex
from infercache.services.model_statistics import ModelStatistics
from infercache.services.overview import Overview
from infercache.services.reflection import Reflection
from infercache.services.relay import Relay
from infercache.services.repository import Repository
from infercache.services.routes import Routes
from infercache.services.status.history import SAMPLE_SECONDS, History
from infercache.services.status.page import StatusPage
from infercache.telemetry.metrics import Metrics
from infercache.transport.methods import INFERENCE_SERVICE, MODEL_INFER


def grpc_listener(parts: Parts, routes: Routes) -> Listener:
    settings = parts.settings
    if settings.listener == "grpcio":
        from infercache.listeners.grpcio import GrpcioListener  # grpc is slow to import

        return GrpcioListener(routes, parts.headers, settings.limits, settings.tls)
    return Nghttp2Listener(routes, parts.headers, settings.limits, settings.tls)


def http_listener(parts: Parts, listeners: list[Listener], metrics: Metrics) -> HttpListener:
    """The HTTP port. It starts the status page's sampling, which ends with the other chores."""
    history = History(parts.counters)
    parts.chores.every(SAMPLE_SECONDS, history.sample)
    page = StatusPage(overview_of(parts, listeners), history, parts.health, parts.clock)
    return HttpListener(parts.health, metrics, page)


def inference_routes(parts: Parts) -> Routes:
    routes, relay = Routes({MODEL_INFER: parts.inference.model_infer}), Relay(parts.models)
    routes.in_pieces[MODEL_INFER] = parts.inference.model_infer_pieces
    for service in (
        relay,
        MergedIndex(parts.models),
        ModelStatistics(relay.about_one_model, parts.counters),
        Repository(parts.models, parts.invalidation, parts.chores),
        parts.health,
        Reflection([INFERENCE_SERVICE, HEALTH_SERVICE]),
    ):
        service.add_to(routes)
    return routes


def overview_of(parts: Parts, listeners: list[Listener]) -> Overview:
    def in_flight() -> tuple[int, int]:
        return _calls_in(listeners), len(parts.flights)

    return Overview(parts.models, parts.counters, parts.tiers, parts.local, in_flight)


def admin_routes(parts: Parts, listeners: list[Listener], token: Callable[[], str]) -> Routes:
    admin, overview = AdminRoutes(token), overview_of(parts, listeners)
    explainer = Explainer(parts.models, parts.local, parts.cache, parts.clock)
    Admin(parts.models, parts.invalidation, parts.persistence, overview, explainer).add_to(admin)
    routes = parts.settings.routes
    AdminCapacity(parts.pin_store, parts.sizing, parts.local, parts.inference, routes).add_to(admin)
    AdminPrefixes(parts.models).add_to(admin)
    Reflection([ADMIN_SERVICE]).add_to(admin.routes)
    return admin.routes


def metrics_of(parts: Parts, listeners: list[Listener]) -> Metrics:
    metrics, shared = Metrics(), parts.persistence
    instruments.publish_triton_metrics(metrics, parts.counters, parts.local)
    instruments.publish_call_metrics(metrics, parts.counters)
    instruments.publish_upstream_metrics(metrics, parts.models)
    instruments.publish_tier_metrics(metrics, parts.tiers, parts.local, parts.pins)
    for name, description, read in (
        ("calls", "Calls and streams being served", lambda: _calls_in(listeners)),
        ("bytes", "Bytes that they hold", lambda: sum(each.bytes_in_flight for each in listeners)),
        ("fills", "Misses that wait for the upstream", lambda: len(parts.flights)),
    ):
        metrics.gauge(f"infercache_{name}_in_flight", description, read)
    metrics.gauge(
        "infercache_generations_unshared",
        "1 while purges cannot be read from or written to the store",
        lambda: int(bool(shared and shared.generations.problem)),
    )
    return metrics


def _calls_in(listeners: list[Listener]) -> int:
    return sum(each.calls_in_flight for each in listeners)
