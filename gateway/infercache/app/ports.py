"""What each port serves, and on which listener."""

from infercache.app.parts import Parts
from infercache.cache.prefix_instruments import publish_prefix_metrics
from infercache.cache.tier_instruments import publish_tier_metrics
from infercache.frontends.grpc.listener import Listener
from infercache.frontends.grpc.nghttp2.server import Nghttp2Listener
from infercache.frontends.ops import HttpListener
from infercache.services.admin import Admin
from infercache.services.admin_calls import ADMIN_SERVICE, AdminRoutes
from infercache.services.admin_capacity import AdminCapacity
from infercache.services.admin_prefixes import AdminPrefixes
from infercache.services.health import HEALTH_SERVICE
from infercache.services.instruments import publish_cache_metrics, publish_triton_metrics
from infercache.services.model_statistics import Statistics
from infercache.services.overview import StatsReader
from infercache.services.reflection import Reflection
from infercache.services.relay import Relay
from infercache.services.repository import Repository
from infercache.services.routes import Routes
from infercache.services.status.history import SAMPLE_SECONDS, History
from infercache.services.status.page import StatusPage
from infercache.telemetry.metrics import Metrics
from infercache.transport.methods import INFERENCE_SERVICE


def grpc_listener(parts: Parts, routes: Routes) -> Listener:
    settings = parts.settings
    if settings.listener == "grpcio":
        from infercache.listeners.grpcio import GrpcioListener  # grpc is slow to import

        return GrpcioListener(routes, parts.heads, settings.limits, settings.tls)
    return Nghttp2Listener(routes, parts.heads, settings.limits, settings.tls)


def http_listener(parts: Parts, listener: Listener, metrics: Metrics) -> HttpListener:
    """Also starts the sampling for the status page, which ends with the other background work."""
    history = History(parts.counters)
    parts.background.every(SAMPLE_SECONDS, history.sample)
    page = StatusPage(stats_of(parts, listener), history, parts.health, parts.clock)
    return HttpListener(parts.health, metrics, page)


def inference_routes(parts: Parts) -> Routes:
    routes, relay = Routes(), Relay(parts.models)
    for service in (
        parts.inference,
        relay,
        Statistics(relay.about_one_model, parts.counters),
        Repository(parts.models, parts.invalidation, parts.background),
        parts.health,
        Reflection([INFERENCE_SERVICE, HEALTH_SERVICE]),
    ):
        service.add_to(routes)
    return routes


def stats_of(parts: Parts, listener: Listener) -> StatsReader:
    def in_flight() -> tuple[int, int]:
        return listener.calls_in_flight, len(parts.flights)

    return StatsReader(parts.models, parts.counters, parts.tiers, in_flight)


def admin_routes(parts: Parts, listener: Listener, token: str | None) -> Routes:
    admin, stats = AdminRoutes(token), stats_of(parts, listener)
    Admin(parts.models, parts.invalidation, stats, parts.tiers, parts.heads, parts.clock).add_to(
        admin
    )
    AdminCapacity(
        parts.saved_pins, parts.sizing, parts.committed, parts.local, parts.inference, parts.heads
    ).add_to(admin)
    AdminPrefixes(parts.models).add_to(admin)
    Reflection([ADMIN_SERVICE]).add_to(admin.routes)
    return admin.routes


def metrics_of(parts: Parts, listener: Listener) -> Metrics:
    metrics = Metrics()
    publish_triton_metrics(metrics, parts.counters, parts.local)
    publish_cache_metrics(metrics, parts.counters, parts.local)
    publish_prefix_metrics(metrics, parts.models)
    publish_tier_metrics(metrics, parts.tiers, parts.pins, parts.persistence)
    for name, description, read in (
        ("calls", "Calls and streams being served", lambda: listener.calls_in_flight),
        ("bytes", "Bytes that they hold", lambda: listener.bytes_in_flight),
        ("fills", "Misses that wait for the upstream", lambda: len(parts.flights)),
    ):
        metrics.gauge(f"infercache_{name}_in_flight", description, read)
    return metrics
