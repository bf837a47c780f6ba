"""Renders the status page from the gateway's statistics, and defines its security headers."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import jinja2

from infercache.capacity.advice.adviser import Adviser
from infercache.config.units import format_duration, format_size
from infercache.services.overview import Overview
from infercache.services.status import chart, words
from infercache.services.status.history import COLUMNS, SAMPLE_SECONDS, History, Tally
from infercache.telemetry.counters import OTHER_MODELS
from infercache.telemetry.printable import printable
from infercache_protos import admin

MAX_MODELS = 40
"""The most models shown, because the page is rendered on the loop that answers calls."""
MAX_PROBLEMS = 8


def _asset(name: str) -> str:
    """Reads a file that is shipped in this package."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash_source(text: str) -> str:
    """Returns the Content-Security-Policy source that allows this inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = _asset("page.css"), _asset("refresh.js")
HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_hash_source(_STYLE)}; "
        f"script-src {_hash_source(_SCRIPT)}; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        explained=words.explained,
        visible=printable,
        summary=words.summary,
        number="{:,}".format,
        percent=words.percent,
        duration=format_duration,
        size=format_size,
        segments=chart.segments,
        tally=Tally.of,
        curve=chart.curve,
    )
    return environment.from_string(_asset("page.html"))


class StatusPage:
    """Renders the status page as HTML."""

    def __init__(
        self,
        stats: Overview,
        history: History,
        adviser: Adviser,
        clock: Callable[[], float],
    ) -> None:
        self._stats = stats
        self._history = history
        self._adviser = adviser
        self._clock = clock
        self._started = clock()
        self._template = _template()

    def render(self) -> str:
        stats = self._stats.read()
        calls: Counter[str] = Counter()
        for model in stats.models:
            calls.update(dict(model.calls_by_status))
        models = [m for m in stats.models if m.name != OTHER_MODELS or _calls_to(m)]
        shown = sorted(models, key=_calls_to, reverse=True)[:MAX_MODELS]
        charts = [chart.columns(self._history.columns_of(model.name)) for model in shown]
        self._adviser.refresh_soon()
        return self._template.render(
            advice={each.name: each for each in self._adviser.latest.models},
            style=_STYLE,
            script=_SCRIPT,
            problems=stats.problems[:MAX_PROBLEMS],
            uptime=max(0, self._clock() - self._started),
            stats=stats,
            calls=calls,
            models=list(zip(shown, charts, strict=True)),
            hidden=len(models) - len(shown),
            span=COLUMNS * self._history.samples_per_column * SAMPLE_SECONDS,
        )


def _calls_to(model: admin.ModelStats) -> int:
    return sum(model.calls_by_status.values())
