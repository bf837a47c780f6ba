"""Builds what the operators' ports serve: the admin service, metrics and the status page."""

from collections.abc import Callable
from dataclasses import dataclass
from time import process_time
from typing import TYPE_CHECKING

from infercache.app.data_plane import DataPlane
from infercache.app.local_control import LocalControlPlane
from infercache.capacity.advice.adviser import Adviser
from infercache.capacity.pin_store import PinStore
from infercache.capacity.pinning import Pins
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
from infercache.services.problems import Problems
from infercache.services.purges import Purges
from infercache.services.reflection import Reflection
from infercache.services.status.history import SAMPLE_SECONDS, History
from infercache.services.status.page import StatusPage
from infercache.telemetry.activity import Activity
from infercache.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from infercache.app.workers.pool import WorkerPool


@dataclass
class OperatorPorts:
    """Builds the listeners of the HTTP and admin ports, and the metrics, over a gateway's parts."""

    control: LocalControlPlane
    data: DataPlane
    activity: Activity
    adviser: Adviser
    pins: Pins
    pin_store: PinStore
    workers: "WorkerPool | None"

    def new_http_listener(self, metrics: Metrics) -> HttpListener:
        """Builds the HTTP port's listener, and starts sampling the counters for its status page."""
        runtime = self.control.runtime
        history = History(runtime.counters)
        runtime.chores.every(SAMPLE_SECONDS, history.sample)
        page = StatusPage(self._overview(), history, self.adviser, runtime.clock)
        return HttpListener(runtime.health, metrics, page, self.control.totals)

    def new_admin_listener(self, token: Callable[[], str]) -> Listener:
        """Builds the admin port's listener. `token` returns what callers must present."""
        control, data, runtime = self.control, self.data, self.control.runtime
        models, local = control.models, control.stores.local
        admin = AdminMethods(token, control.followers.settle)
        explainer = Explainer(models, local, data.cache, runtime.clock)
        for service in (
            Admin(models, self._overview(), control.totals, explainer, self.adviser),
            self._purges(),
            AdminCapacity(self.pin_store, control.sizing, local, data.inference, models),
            AdminPrefixes(models),
        ):
            service.add_to(admin)
        Reflection([ADMIN_SERVICE]).add_to(admin.methods)
        return data.new_grpc_listener(admin.methods)

    def new_metrics(self) -> Metrics:
        """Registers every metric that `/metrics` shows."""
        metrics, control, activity = Metrics(), self.control, self.activity
        counters, stores, workers = control.runtime.counters, control.stores, self.workers
        instruments.publish_gateway_metrics(metrics, control.runtime.reload_status)
        instruments.publish_triton_metrics(metrics, counters, stores.local)
        instruments.publish_call_metrics(metrics, counters)
        instruments.publish_upstream_metrics(metrics, control.models)
        instruments.publish_tier_metrics(metrics, stores.tiers, activity, stores.local, self.pins)
        for name, description, read in (
            ("calls", "Calls and streams being served", lambda: activity.in_flight().calls),
            ("bytes", "Bytes that they hold", lambda: activity.in_flight().bytes),
            ("fills", "Misses that wait for the upstream", lambda: activity.in_flight().fills),
        ):
            metrics.gauge(f"infercache_{name}_in_flight", description, read)
        metrics.gauge(
            "infercache_generations_unshared",
            "1 while purges cannot be read from or written to the store",
            lambda: int(bool(self._why_unshared())),
        )
        if access_log := control.runtime.access_log:
            dropped = "Lines of the access log that could not be written"
            metrics.counter("infercache_access_log_dropped", dropped, lambda: access_log.dropped)
        serving = "Processes that serve clients"
        metrics.gauge("infercache_workers", serving, lambda: len(workers.ready()) if workers else 1)
        cpu = (lambda: workers.cpu_seconds) if workers else process_time
        metrics.counter("infercache_worker_cpu_seconds", "Their CPU time", cpu)
        replaced = "Workers that were replaced"
        metrics.counter(
            "infercache_worker_restarts", replaced, lambda: workers.restarts if workers else 0
        )
        return metrics

    def _purges(self) -> Purges:
        control, data, runtime = self.control, self.data, self.control.runtime
        models, slow = control.models, data.tiers.slow
        is_shared = any(tier.name != "disk" for tier in slow)
        eraser = Eraser(control.sweeper, slow, self.pin_store, self._quiesce, is_shared)
        keys = AnswerKeys(models, data.inference.answer, data.tiers, data.old_keys, runtime.clock)
        return Purges(
            models, control.invalidation, control.persistence, keys, eraser, runtime.chores
        )

    async def _quiesce(self) -> None:
        """Waits until no process holds a retired answer, or has one left to write."""
        await self.control.followers.quiesce()
        await self.data.quiesce()

    def _overview(self) -> Overview:
        models, stores, runtime = self.control.models, self.control.stores, self.control.runtime
        problems = Problems(
            models,
            runtime.health,
            runtime.reload_status,
            self.activity,
            self.pins,
            runtime.access_log,
            self._why_unshared,
            lambda: self.workers.missing if self.workers else 0,
        )
        return Overview(
            models, runtime.counters, stores.tiers, stores.local, self.activity, problems
        )

    def _why_unshared(self) -> str:
        """Says why purges cannot be shared through the store, or returns an empty string."""
        persistence = self.control.persistence
        return persistence.generations.problem if persistence else ""
