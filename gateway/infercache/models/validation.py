"""Holds the operator's rules against what the upstreams serve, at start and on a reload."""

from infercache.config.rules import rule_for
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.models.policy import Policy
from infercache.models.report import ModelReport, report_on
from infercache.models.table import ModelTable
from infercache.protocol.outcome import Reason
from infercache.telemetry.logs import log

_RELOADED = frozenset({"models", "ttl", "pins"})


def reports_on(models: ModelTable) -> list[ModelReport]:
    """Every model that is served, then those that a rule names but the upstream lacks."""
    reports = [report_on(name, m.policy, m.catalog) for name, m in sorted(models.known.items())]
    absent = "the upstream does not serve it now; check the spelling"
    for upstream in models.catalogs:
        reports += [
            ModelReport(name, upstream, (), False, Reason.UNKNOWN_MODEL, absent, False)
            for name in models.named(upstream)
            if name not in models.known
        ]
    return reports


def validate(models: ModelTable) -> None:
    """Raises ConfigError if a model that can never be cached was asked for by name."""
    reports = reports_on(models)
    if refusals := [report.explanation for report in reports if report.refused]:
        raise ConfigError("\n".join(refusals))
    for report in reports:
        if report.name not in models.known:
            log.warning("model not found", model=report.name, why=report.explanation)
    if not any(report.cached or report.reason == Reason.SHADOW for report in reports):
        log.warning(
            "no model is cached yet",
            hint="name models whose answers repeat with --model GLOB or under `models:`",
        )


def with_new_rules(models: ModelTable, new: Settings) -> Settings:
    """The running settings, with the rules of `new`. Raises ConfigError if those are unfit."""
    old = models.settings
    if unknown := {rule.upstream for rule in new.models} - old.upstreams.keys():
        raise ConfigError(f"upstreams.{min(unknown)}: a new upstream needs a restart")
    for upstream, catalog in models.catalogs.items():
        for name, facts in catalog.models.items():
            if (rule := rule_for(new, name)) and rule.upstream == upstream:
                trial = Policy(rule, facts, facts.obstacle if rule.cache else Reason.NOT_ENABLED)
                if (report := report_on(name, trial, catalog)).refused:
                    raise ConfigError(report.explanation)
    log.info("rules reloaded", rules=len(new.models))
    fixed = Settings.model_fields.keys() - _RELOADED
    if changed := sorted(name for name in fixed if getattr(new, name) != getattr(old, name)):
        log.warning("some changes need a restart", settings=changed)
    return old.model_copy(update={name: getattr(new, name) for name in _RELOADED})
