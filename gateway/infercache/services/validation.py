"""Holds the operator's rules against what the upstreams serve, at start and on a reload."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from infercache.config.rules import names_exactly, rule_for, upstream_of
from infercache.config.settings import Settings
from infercache.errors import ConfigError, nearest
from infercache.models.policy import Policy
from infercache.models.report import ModelReport, report_on
from infercache.models.table import ModelTable, refuse_unkeyable_headers
from infercache.protocol.outcome import Reason
from infercache.telemetry.logs import log

_RELOADED = frozenset({"models", "ttl", "ignore_metadata", "shadow", "pins", "recheck_credentials"})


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
    if not any(report.cached or report.reason == Reason.SHADOW for report in everywhere):
        log.warning(
            "no model is cached yet",
            hint="name models whose answers repeat with --model GLOB or under `models:`, "
            "or POSTs with --route PATH",
        )


def with_new_rules(models: ModelTable, new: Settings) -> Settings:
    """Returns the running settings with the rules of `new`. Raises ConfigError if unfit."""
    old = models.settings
    refuse_unkeyable_headers(new)
    if unknown := {rule.upstream for rule in new.models if not old.has_upstream_for(rule)}:
        raise ConfigError(f"upstreams.{min(unknown)}: a new upstream needs a restart")
    for upstream, catalog in models.catalogs.items():
        for name, facts in catalog.models.items():
            rule, routed = rule_for(new, name), models.catalog_for(name).replicas.name
            if rule and (upstream_of(rule) or routed) == upstream:
                trial = Policy(rule, facts, facts.obstacle if rule.cache else Reason.NOT_ENABLED)
                if (report := report_on(name, trial, catalog)).refused:
                    raise ConfigError(report.explanation)
    log.info("rules reloaded", rules=len(new.models))
    fixed = Settings.model_fields.keys() - _RELOADED
    if changed := sorted(name for name in fixed if getattr(new, name) != getattr(old, name)):
        log.warning("some changes need a restart", settings=changed)
    return old.model_copy(update={name: getattr(new, name) for name in _RELOADED})
