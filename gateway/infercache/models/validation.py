"""Holds the operator's rules against what the upstreams serve, at start and on a reload."""

from infercache.config.rules import rule_for
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.models.report import ModelReport, report_on
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.telemetry.counters import ModelCounts
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Reason

_RELOADED = frozenset({"models", "ttl", "pins"})


def reports_on(models: Models) -> list[ModelReport]:
    """Every model that is served, then those that a rule names but the upstream lacks."""
    reports = [report_on(model) for _, model in sorted(models.known.items())]
    absent = "the upstream does not serve it now; check the spelling"
    for upstream, catalog in models.catalogs.items():
        reports += [
            ModelReport(name, upstream, (), False, Reason.UNKNOWN_MODEL, absent, False)
            for name in catalog.named
            if name not in models.known
        ]
    return reports


def vet(models: Models) -> None:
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


def apply_rules(models: Models, new: Settings) -> None:
    """Takes the rules from `new`. Raises ConfigError, having changed nothing, if they are unfit."""
    old = models.settings
    if unknown := {rule.upstream for rule in new.models} - old.upstreams.keys():
        raise ConfigError(f"upstreams.{min(unknown)}: a new upstream needs a restart")
    for name, catalog in models.catalogs.items():
        for facts in catalog.models.values():
            rule = rule_for(new, facts.name)
            if rule and rule.upstream == name:
                trial = Model(
                    facts.name,
                    catalog,
                    rule,
                    facts,
                    ModelCounts(),
                    facts.obstacle if rule.cache else Reason.NOT_ENABLED,
                )
                if (report := report_on(trial)).refused:
                    raise ConfigError(report.explanation)
    models.apply(old.model_copy(update={name: getattr(new, name) for name in _RELOADED}))
    log.info("rules reloaded", rules=len(new.models))
    fixed = Settings.model_fields.keys() - _RELOADED
    if changed := sorted(name for name in fixed if getattr(new, name) != getattr(old, name)):
        log.warning("some changes need a restart", settings=changed)
