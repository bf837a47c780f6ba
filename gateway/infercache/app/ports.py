"""What the operators' ports serve: the admin service, metrics and the status page."""

from collections.abc import Callable
from time import process_time
from typing import TYPE_CHECKING

from infercache.app.parts import Parts
from infercache.frontends.listener import Listener
from infercache.frontends.ops import HttpListener
from infercache.services import instruments
from infercache.services.admin import Admin
from infercache.services.admin_calls import ADMIN_SERVICE, AdminMethods
from infercache.services.admin_capacity import AdminCapacity
from infercache.services.admin_prefixes import AdminPrefixes
from infercache.services.answer_keys import AnswerKeys
from infercache.services.eraser import Eraser
from infercache.services.explain import Explainer
from infercache.services.overview import Overview
from infercache.services.purges import Purges
from infercache.services.reflection import Reflection
from infercache.services.status.history import SAMPLE_SECONDS, History
from infercache.services.status.page import StatusPage
from infercache.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from infercache.app.workers.pool import Workers


def http_listener(parts: Parts, metrics: Metrics) -> HttpListener:
    """The HTTP port. It starts the status page's sampling, which ends with the other chores."""
    history = History(parts.counters)
    parts.chores.every(SAMPLE_SECONDS, history.sample)
    page = StatusPage(_overview_of(parts), history, parts.adviser, parts.health, parts.clock)
    return HttpListener(parts.health, metrics, page, parts.totals)


def admin_listener(parts: Parts, token: Callable[[], str]) -> Listener:
    admin, models = AdminMethods(token, parts.settle), parts.models
    explainer = Explainer(models, parts.local, parts.cache, parts.clock)
    overview, routes = _overview_of(parts), parts.settings.routes
    for service in (
        Admin(models, overview, parts.totals, explainer, parts.adviser),
        _purges_of(parts),
        AdminCapacity(parts.pin_store, parts.sizing, parts.local, parts.inference, routes),
        AdminPrefixes(models),
    ):
        service.add_to(admin)
    Reflection([ADMIN_SERVICE]).add_to(admin.methods)
    return parts.grpc_listener(admin.methods)


def metrics_of(parts: Parts, workers: "Workers | None") -> Metrics:
    metrics, shared, activity = Metrics(), parts.persistence, parts.activity
    instruments.publish_triton_metrics(metrics, parts.counters, parts.local)
    instruments.publish_call_metrics(metrics, parts.counters)
    instruments.publish_upstream_metrics(metrics, parts.models)
    instruments.publish_tier_metrics(metrics, parts.tiers, activity, parts.local, parts.pins)
    for name, description, read in (
        ("calls", "Calls and streams being served", lambda: activity.in_flight().calls),
        ("bytes", "Bytes that they hold", lambda: activity.in_flight().bytes),
        ("fills", "Misses that wait for the upstream", lambda: activity.in_flight().fills),
    ):
        metrics.gauge(f"infercache_{name}_in_flight", description, read)
    metrics.gauge(
        "infercache_generations_unshared",
        "1 while purges cannot be read from or written to the store",
        lambda: int(bool(shared and shared.generations.problem)),
    )
    serving = "Processes that serve clients"
    metrics.gauge("infercache_workers", serving, lambda: len(workers.ready()) if workers else 1)
    cpu = (lambda: workers.cpu_seconds) if workers else process_time
    metrics.counter("infercache_worker_cpu_seconds", "Their CPU time", cpu)
    replaced = "Workers that were replaced"
    metrics.counter(
        "infercache_worker_restarts", replaced, lambda: workers.restarts if workers else 0
    )
    return metrics


def _purges_of(parts: Parts) -> Purges:
    slow = parts.tiers.slow
    is_shared = any(tier.name != "disk" for tier in slow)
    eraser = Eraser(parts.sweeper, slow, parts.pin_store, parts.quiesce, is_shared)
    keys = AnswerKeys(
        parts.models, parts.inference.answer, parts.tiers, parts.old_keys, parts.clock
    )
    return Purges(parts.models, parts.invalidation, parts.persistence, keys, eraser, parts.chores)


def _overview_of(parts: Parts) -> Overview:
    return Overview(parts.models, parts.counters, parts.tiers, parts.local, parts.activity)
