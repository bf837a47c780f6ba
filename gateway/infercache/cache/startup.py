"""Holds the operator's rules against the first catalog."""

from infercache.cache.models import Models
from infercache.cache.report import ModelReport, report_on
from infercache.config.errors import ConfigError
from infercache.telemetry.logs import log
from infercache.telemetry.outcomes import Reason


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
    if not any(report.cached for report in reports):
        log.warning(
            "no model is cached yet",
            mend="name models whose answers repeat with --model GLOB or under `models:`",
        )
