"""Holds the operator's rules against what the upstreams serve, at start and on a reload."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from infercache.config.routes import DEFAULT_UPSTREAM
from infercache.config.rules import names_exactly, rule_for, upstream_of
from infercache.config.settings import Settings
from infercache.errors import ConfigError, nearest
from infercache.models.policy import Policy
from infercache.models.report import ModelReport, report_on
from infercache.models.table import ModelTable, refuse_unkeyable_headers
from infercache.protocol.outcome import Reason
from infercache.telemetry.logs import log

_RELOADED = frozenset({"models", "ttl", "ignore_metadata", "shadow", "pins", "recheck_credentials"})
_RELOADED_UNLESS_OFFLINE = frozenset({"routes", "upstreams"})
"""A change to these retires answers, which an offline gateway could never get again."""


def reports_on(models: ModelTable) -> list[ModelReport]:
    """Reports on every served model, then on those that no call reaches or only a rule names."""
    reports = [report_on(name, m.policy, m.catalog) for name, m in sorted(models.known.items())]
    absent = "the upstream does not serve it now; check the spelling"
    for upstream, catalog in models.catalogs.items():
        for name in sorted(catalog.models):
            if name in models.declared:
                why = "a route has its name, so calls to it pass uncached; rename the route"
                reports.append(ModelReport(name, upstream, (), False, "", why, False))
            elif (routed := models.catalog_for(name)) is not catalog:
                why = (
                    f"calls for it go to upstream {routed.replicas.name!r}; "
                    f"to use this one, give its rule `upstream: {upstream}`"
                )
                reports.append(ModelReport(name, upstream, (), False, "", why, False))
        reports += [
            ModelReport(name, upstream, (), False, Reason.UNKNOWN_MODEL, absent, False)
            for name in models.named(upstream)
            if name not in models.known and models.catalog_for(name) is catalog
        ]
    return reports


def unmatched(models: ModelTable) -> tuple[list[str], list[str]]:
    """Finds the names and globs in the rules that match no model.

    Returns warnings, and then notes for the globs of upstreams that cannot list their models.
    """
    sure, unsure = [], []
    for name in dict.fromkeys(name for each in models.catalogs for name in models.named(each)):
        if name not in models.known:
            near = nearest(name, models.known)
            hint = f"did you mean {near}?" if near else "check the spelling"
            sure.append(f"no model is named {name!r}; {hint}")
    unlisted = {
        name for name, each in models.catalogs.items() if "RepositoryIndex" in each.withheld
    }
    for rule in models.settings.models:
        if names_exactly(rule) or any(fnmatchcase(name, rule.match) for name in models.known):
            continue
        if unlisted and upstream_of(rule) in (None, *unlisted):
            unsure.append(f"the glob {rule.match!r} matches none of the models that can be listed")
        else:
            sure.append(f"the glob {rule.match!r} matches no model; check its spelling and case")
    return sure, unsure


def validate(models: ModelTable, upstreams: Collection[str]) -> None:
    """Raises ConfigError if a rule names one of these upstreams' models that cannot be cached.

    It also warns of models that are not found.
    """
    everywhere = reports_on(models)
    reports = [report for report in everywhere if report.upstream in upstreams]
    if refusals := [report.explanation for report in reports if report.refused]:
        raise ConfigError("\n".join(refusals))
    for report in reports:
        if report.name not in models.known:
            log.warning("model not found", model=report.name, why=report.explanation)
    if caches_nothing(everywhere):
        log.warning("no model is cached yet", hint=how_to_cache(models.settings, everywhere))


def caches_nothing(reports: Collection[ModelReport]) -> bool:
    """Whether no model is cached, or even watched under `shadow`."""
    return not any(report.cached or report.reason == Reason.SHADOW for report in reports)


def how_to_cache(settings: Settings, reports: Collection[ModelReport]) -> str:
    """Says what would have a model cached, when none is. It offers only flags that would work."""
    default, upstreams = settings.upstreams.get(DEFAULT_UPSTREAM), settings.upstreams.values()
    advice = []
    if any(report.is_turned_off for report in reports):
        advice.append("To cache a model whose rule says `cache: false`, change that rule.")
    is_all_off = bool(reports) and all(report.is_turned_off for report in reports)
    if any(each.addresses for each in upstreams) and not is_all_off:
        advice.append(
            "Name a model with --model NAME, or all with --model '*'."
            if default
            else "Give a model a rule under `models`, with its `upstream`."
        )
    if any(each.urls for each in upstreams) and not settings.routes:
        how = "give --route PATH" if default and default.urls else "add a route under `routes`"
        advice.append(f"For POSTs to an HTTP server, {how}.")
    return " ".join(advice)


def require_a_port_for_routes(settings: Settings) -> None:
    """Raises ConfigError if there are routes, but no port on which clients could call them."""
    if settings.routes and not settings.rest_listen:
        raise ConfigError(
            "routes: they are served on the REST port, which is off; "
            "start the gateway with --rest-listen 127.0.0.1:8100"
        )


def needing_a_restart(running: Settings, wanted: Settings) -> list[str]:
    """Names the settings in which a gateway differs from what its file asks for."""
    names = Settings.model_fields
    return sorted(name for name in names if getattr(running, name) != getattr(wanted, name))


def reloaded(models: ModelTable, new: Settings) -> Settings:
    """Returns the running settings, with those of `new` that need no restart.

    Raises ConfigError if the result cannot be followed.
    """
    old = models.settings
    names = _RELOADED if old.offline else _RELOADED | _RELOADED_UNLESS_OFFLINE
    merged = old.model_copy(update={name: getattr(new, name) for name in names})
    refuse_unkeyable_headers(merged)
    require_a_port_for_routes(merged)
    if conflicts := merged.conflicts():
        if fixed := needing_a_restart(merged, new):
            conflicts.append(f"the change to {' and '.join(fixed)} needs a restart")
        raise ConfigError("\n".join(conflicts))
    for upstream, catalog in models.catalogs.items():
        configured = merged.upstreams.get(upstream)
        if not configured or {*configured.addresses}.isdisjoint(old.upstreams[upstream].addresses):
            continue  # what it serves now says nothing of the servers that replace it
        for name, facts in catalog.models.items():
            rule, routed = rule_for(new, name), models.catalog_for(name).replicas.name
            if rule and (upstream_of(rule) or routed) == upstream:
                trial = Policy(rule, facts, facts.obstacle if rule.cache else Reason.NOT_ENABLED)
                if (report := report_on(name, trial, catalog)).refused:
                    raise ConfigError(report.explanation)
    return merged
