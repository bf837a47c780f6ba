"""`infercache check`: shows what `serve` would do with each model, without listening."""

import os
import socket
from typing import TYPE_CHECKING, Any

import click
import uvloop

from infercache.cli.options import gateway_options
from infercache.cli.output import as_lines, print_table, say
from infercache.config.loader import load_settings
from infercache.config.rules import hidden_rules
from infercache.config.settings import Settings
from infercache.config.units import join_address, split_address
from infercache.errors import ConfigError
from infercache.telemetry.logs import configure_logging

if TYPE_CHECKING:
    from infercache.app import ModelReport


@click.command()
@gateway_options
@click.option("--strict", is_flag=True, help="Exit 2 on a warning as well.")
def check(strict: bool, **flags: Any) -> None:
    """Validate the settings, and show which models would be cached.

    Takes the flags of serve. Exits 2 if an upstream is unreachable or a model is refused.
    """
    settings = load_settings(flags, os.environ)
    # The table says what the logs would.
    configure_logging("debug" if settings.log_level == "debug" else "error", settings.log_format)
    reports, warnings, unseen, urls = uvloop.run(_check(settings))
    print_table(["model", "upstream", "versions", "verdict", "why"], map(_row, reports))
    for name, url, problem in urls:
        if not problem:
            say(f"upstreams.{name}.urls: {url} answers")
    if urls and not settings.rest_listen:
        unseen.append("urls and routes are used only over HTTP; open that port with --rest-listen")
    for note in unseen:
        say(f"Note: {note}", err=True)
    warnings += [f"{why}; move it up, or remove it" for why in hidden_rules(settings)]
    warnings += [f"model {r.name!r}: {r.explanation}" for r in reports if _is_in_doubt(r)]
    for warning in warnings:
        say(f"Warning: {warning}", err=True)
    refused = [report.explanation for report in reports if report.refused]
    refused += [
        f"upstreams.{name}.urls: cannot reach {problem}; check that it is the server's HTTP port"
        for name, _, problem in urls
        if problem
    ]
    if strict and warnings:
        refused.append("--strict allows no warnings")
    if refused:
        raise ConfigError(as_lines(refused))
    from infercache.services.validation import caches_nothing, how_to_cache  # slow to import

    if not settings.shadow and caches_nothing(reports):
        say("", f"No model would be cached. {how_to_cache(settings, reports)}".strip())


async def _check(
    settings: Settings,
) -> "tuple[list[ModelReport], list[str], list[str], list[tuple[str, str, str]]]":
    """Asks the upstreams what they serve, without listening.

    Returns the models' reports, warnings, notes on what could not be checked, and for each url its
    upstream, the url and any problem in reaching it.
    """
    from infercache.app import Gateway
    from infercache.app.workers.memory import require_shared_memory
    from infercache.frontends.http.delivery import rest_notes
    from infercache.models.report import blind_spots
    from infercache.services.admin_calls import admin_token
    from infercache.services.hazards import hazards
    from infercache.services.validation import unmatched

    admin_token(settings, _as_bound(settings.admin_listen))
    require_shared_memory(settings)
    # Whether the workers fit in memory is left to `serve`, which may run on a larger machine.
    gateway = Gateway(settings.model_copy(update={"workers": 1}))
    reports = await gateway.check()
    unseen = [note for each in gateway.upstreams.catalogs.values() for note in blind_spots(each)]
    unseen += rest_notes(gateway.models)
    over_http = gateway.upstreams.http_catalogs.items()
    urls = [(name, *url) for name, each in over_http for url in each.problems().items()]
    warnings, unsure = unmatched(gateway.models)
    return reports, warnings + hazards(gateway.models), unseen + unsure, urls


def _is_in_doubt(report: "ModelReport") -> bool:
    """Whether a model is cached, but part of its rule cannot be followed."""
    return report.cached and bool(report.explanation) and not report.refused


def _as_bound(address: str) -> str:
    """Resolves a listening address to its IP address. An unknown name counts as every address."""
    host, port = split_address(address)
    try:
        return address if ":" in host else join_address(socket.gethostbyname(host), port)
    except (OSError, UnicodeError):
        return join_address("0.0.0.0", port)


def _row(report: "ModelReport") -> list[str]:
    """Formats a model's report as a row of the table."""
    verdict = "refused" if report.refused else "cached" if report.cached else "bypassed"
    why = ": ".join(filter(None, [report.reason, "" if report.refused else report.explanation]))
    return [report.name, report.upstream, ", ".join(report.versions) or "-", verdict, why]
