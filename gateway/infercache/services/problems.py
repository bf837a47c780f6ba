"""Finds what is wrong with a gateway now, and says what an operator should do about it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from infercache.capacity.pinning import Pins
from infercache.coherence.generation_sync import UNCONFIRMED_SECONDS
from infercache.coherence.verification import COOL_OFF_SECONDS
from infercache.config.units import format_duration
from infercache.models.state import Model
from infercache.models.table import ModelTable
from infercache.protocol.outcome import Reason
from infercache.services.health import Health
from infercache.telemetry.access_log import AccessLog
from infercache.telemetry.activity import Activity
from infercache.telemetry.reload_status import ReloadStatus
from infercache.upstream.catalog import Catalog
from infercache.upstream.replica import Fault
from infercache_protos import admin

_LONGEST_DETAIL = 600
_FOR_A_REPLICA = {
    Fault.UNREACHABLE: "Check that the server is running, and that its address is right.",
    Fault.UNHEALTHY: "Wait if it is loading a model. Otherwise, read the server's log.",
    Fault.SILENT: "Check whether the server is overloaded or frozen.",
    Fault.FAILING: "Read the server's log. The gateway tries it again every few seconds.",
}
_FOR_VARYING_ANSWERS = (
    "If the differences do not matter, raise `tolerance` in its rule or, for a route, list the "
    "fields under `ignore_response_fields`. If they do, give its rule `cache: false`. The gateway "
    f"tries again after {format_duration(COOL_OFF_SECONDS)}, or after `infercache purge`."
)


@dataclass
class Problems:
    """Lists the problems that the status page and `infercache stats` show."""

    _models: ModelTable
    _health: Health
    _reloads: ReloadStatus
    _activity: Activity
    _pins: Pins
    _access_log: AccessLog | None
    _why_unshared: Callable[[], str]
    """Says why purges cannot be shared through the store, or returns an empty string."""
    _missing_workers: Callable[[], int]

    def find(self) -> list[admin.Problem]:
        """Returns the current problems. Those that fail calls come first."""
        if self._health.draining:
            detail = "The gateway was told to stop. It is finishing the calls in flight."
            return [_problem("Draining", detail, "Send new calls to another gateway.")]
        found = [*self._of_upstreams(), *self._of_settings(), *self._of_stores()]
        found += self._of_the_process()
        for _, model in sorted(self._models.known.items()):
            found += _of_a_model(model)
        return sorted(found, key=lambda each: not each.fails_calls)

    def _of_upstreams(self) -> Iterator[admin.Problem]:
        if self._models.settings.offline:
            return
        for name in self._models.catalogs:
            for catalog in self._models.catalogs_of(name):
                yield from self._of_an_upstream(name, catalog)

    def _of_an_upstream(self, name: str, catalog: Catalog) -> Iterator[admin.Problem]:
        """Finds the problems of an upstream's gRPC replicas, or of its HTTP replicas."""
        replicas = catalog.replicas
        if replicas.is_up:
            for each in replicas.all:
                if not each.reachable:
                    title = f"Replica {each.address} of upstream {name} is out"
                    detail = _because("The other replicas take its calls.", each.problem)
                    yield _problem(title, detail, _FOR_A_REPLICA[each.fault])
            return
        if name in self._health.awaited:
            title, effect = f"Waiting for upstream {name}", "It has not answered since the start."
        else:
            title, effect = f"Upstream {name} is down", "Its hits are served, but its misses fail."
        setting = f"upstreams.{name}.{'addresses' if catalog.discovers_models else 'urls'}"
        advice = f"Check that the server is running, and that `{setting}` is right."
        yield _problem(title, _because(effect, catalog.problem), advice, fails_calls=True)

    def _of_settings(self) -> Iterator[admin.Problem]:
        if failure := self._reloads.failure:
            yield _problem(
                "The configuration was not reloaded",
                _because("The previous settings still apply.", failure),
                "Correct the file, and the gateway reloads it. Do not restart first, as the "
                "gateway may not start with this file. `infercache check` tests a file.",
            )
        if changed := self._reloads.need_a_restart:
            yield _problem(
                "Some changes need a restart",
                f"The gateway still runs with the old values of {', '.join(changed)}.",
                "Restart the gateway, or undo those changes in the file.",
            )

    def _of_stores(self) -> Iterator[admin.Problem]:
        if why := self._why_unshared():
            age = format_duration(UNCONFIRMED_SECONDS)
            effect = f"While this lasts, the gateway serves only answers younger than {age}."
            advice = "Check that the store is running, and that the gateway may write to it."
            yield _problem("Purges cannot be shared", _because(effect, why), advice)
        for name, levels in self._activity.tier_levels().items():
            if levels.reads_stopped:
                effect, check = "The gateway cannot read it, which costs hits.", "can be reached"
            elif levels.writes_stopped:
                effect, check = "It can be read, but new answers are not written to it.", "has room"
            else:
                continue
            advice = f"Check that the store {check}. The log line `store failing` has the error."
            yield _problem(f"The {name} tier is failing", effect, advice)

    def _of_the_process(self) -> Iterator[admin.Problem]:
        if self._health.ready and (missing := self._missing_workers()):
            yield _problem(
                "A worker is down" if missing == 1 else f"{missing} workers are down",
                "The other workers take new connections until it has been replaced.",
                "If this lasts, read the log line `worker replaced`, which gives the cause.",
            )
        if self._health.ready and (failing := self._pins.failing):
            yield _problem(
                "Some pinned answers are not held",
                f"{failing} of {len(self._pins.by_id)} pins have no answer in memory.",
                "`infercache pins` says which, and why.",
            )
        if self._access_log and self._access_log.is_dropping:
            yield _problem(
                "The access log is dropping lines",
                "Standard error is not being read fast enough. Calls are not affected.",
                "Check the program that collects the log, or turn `access_log` off.",
            )


def _of_a_model(model: Model) -> Iterator[admin.Problem]:
    """Finds what keeps a model from being cached as its rule asks, against the operator's wish."""
    name, bypass = model.name, model.policy.bypass
    if bypass is Reason.NONDETERMINISTIC:
        detail = "It gave different answers to one request, so its calls bypass the cache."
        if fields := ", ".join(filter(None, model.trust.varying_fields)):
            detail += f" The answers differed in {fields}."
        yield _problem(f"{name} is suspended", detail, _FOR_VARYING_ANSWERS)
    elif bypass is Reason.REPLICAS_DIFFER:
        yield _problem(
            f"{name} is suspended",
            "Its replicas have different versions, configs or answers, so its calls bypass the "
            "cache.",
            "Finish or undo the rollout. Caching resumes once the replicas agree.",
        )
    elif bypass is Reason.CONFIG_UNAVAILABLE:
        yield _problem(
            f"{name} cannot be cached",
            "The upstream refuses to show its config, which alone shows whether it is stateful.",
            "If the server restricts that call, set its header under the upstream's `metadata`.",
        )
    elif bypass is None and model.policy.suspended_tenant:
        detail = "That tenant got different answers to one request, so its calls bypass the cache."
        yield _problem(f"{name} is suspended for one tenant", detail, _FOR_VARYING_ANSWERS)
    elif bypass is None and model.policy.rule.rows and model.trust.rows_depend:
        yield _problem(
            f"{name} is no longer cached by rows",
            "A row's answer depended on the rest of its batch, so batches are cached whole.",
            "Turn `rows` off in its rule.",
        )


def _because(effect: str, cause: str) -> str:
    return f"{effect}\nCause: {cause}" if cause else effect


def _problem(title: str, detail: str, advice: str, *, fails_calls: bool = False) -> admin.Problem:
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[:_LONGEST_DETAIL]}\N{HORIZONTAL ELLIPSIS}"
    # A file's name may not be UTF-8, which protobuf requires.
    detail = detail.encode(errors="backslashreplace").decode()
    return admin.Problem(title=title, detail=detail, advice=advice, fails_calls=fails_calls)
