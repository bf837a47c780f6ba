"""Holds what all the parts of one process share."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from infercache.app.logged_calls import LoggedInference, LoggedReplicas
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.services.health import Health
from infercache.services.inference import Inference
from infercache.shared_counters import SharedCounters
from infercache.telemetry.access_log import AccessLog
from infercache.telemetry.background import Background
from infercache.telemetry.counters import Counters
from infercache.telemetry.line_writer import LineWriter
from infercache.telemetry.reload_status import ReloadStatus
from infercache.telemetry.trace import TRACE_LENGTH, Trace
from infercache.upstream.replicas import Replicas

if TYPE_CHECKING:
    from infercache.app.tracing import Tracing

_WORKERS_TRACE_LENGTH = TRACE_LENGTH // 2
"""A worker's trace can be shorter, as it is emptied into the supervisor's every second."""


class Runtime:
    """The settings, clock, telemetry and health of one process."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        shared_counters: SharedCounters | None = None,
    ) -> None:
        self.settings = settings
        """The settings at start-up. Rules that are reloaded are in the model table's."""
        self.clock = clock
        self.shared_counters = shared_counters
        """A worker's view of what the other workers hold. It is None in any other process."""
        self.counters = Counters()
        self.health = Health(settings.upstreams)
        self.reload_status = ReloadStatus()
        self.chores = Background()
        """Periodic work, and calls that outlive their callers. A drain cancels them."""
        self.trace = Trace(_WORKERS_TRACE_LENGTH if shared_counters else TRACE_LENGTH)
        """The sample of lookups from which advice is worked out."""
        self.tracing = _tracing_if_wanted()
        self.access_log: AccessLog | None = None
        if settings.access_log:
            worker = shared_counters.worker if shared_counters else None
            self.access_log = AccessLog(settings.log_format, LineWriter(), clock, worker)

    @property
    def new_inference(self) -> Callable[..., Inference]:
        """Builds the plain `Inference`, or the variant that tracing or the access log needs."""
        if self.tracing:
            return partial(self.tracing.inference, self.access_log)
        return partial(LoggedInference, self.access_log) if self.access_log else Inference

    @property
    def new_replicas(self) -> Callable[..., Replicas]:
        """Builds the plain `Replicas`, or the variant that tracing or the access log needs."""
        if self.tracing:
            return self.tracing.replicas
        return LoggedReplicas if self.access_log else Replicas


def _tracing_if_wanted() -> "Tracing | None":
    """Starts OpenTelemetry tracing if its environment variables ask for it."""

    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    if variable("SDK_DISABLED") == "true" or variable("TRACES_EXPORTER") == "none":
        return None
    switches = ("TRACES_EXPORTER", "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT")
    if not any(map(variable, switches)):
        return None
    try:
        from infercache.app.tracing import Tracing  # slow to import
    except ValueError as error:  # the SDK reads some of its variables as it loads
        raise ConfigError(f"cannot start tracing ({error})") from None
    return Tracing()
