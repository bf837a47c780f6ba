"""Says why a model's calls do not hit, and which lines in the settings would change that."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from infercache.config.routes import CHAT, EMBEDDINGS, JSON, OPAQUE, FieldPath, Route, is_within
from infercache.models.state import Model
from infercache.protocol.outcome import Status
from infercache.telemetry.counters import Culprit
from infercache.telemetry.logs import log

_FEWEST_MISSES, _LEAST_SHARE = 5, 0.02
_FIELD_PATH = TypeAdapter(FieldPath)
_NO_REMEDY = "It cannot be skipped: it holds the answer, or has a name that no path can spell."
_WORDS = {
    Culprit.HEADERS: (
        "missed only for {names}",
        "If the value names no caller and the model ignores it, add to its rule:",
    ),
    Culprit.CREDENTIALS: (
        "repeated a request with another {names}, a credential that is new on every call",
        "Have clients reuse it. Ignoring it gives every caller's answers to anyone who reaches the "
        "gateway, with no check by the upstream. Only if that is safe, add to its rule:",
    ),
    Culprit.FIELDS: (
        "differed from an earlier call only in the body's {names}, which is new on every call",
        "If no answer depends on that, set in its route:",
    ),
    Culprit.WHITE_SPACE: (
        "differed from an earlier call only in the white space of their JSON",
        "Set in its route:",
    ),
    Culprit.RESPONSE_HEADERS: (
        "were not stored, as the response's {names} forbade it",
        "If the server's answers may be reused, and hold nothing of a session, set in its route:",
    ),
    Culprit.RESPONSE_BODY: (
        "were not stored, as the response {names}",
        "Change the service's response, or take `ignore_fields` or `batch` out of its route.",
    ),
    Culprit.RESPONSE_FIELDS: (
        "two responses to one request differed in {names}",
        "If that is no part of the answer, set in its route:",
    ),
}


class Hint(NamedTuple):
    """One cause of a model's misses, and its remedy."""

    cause: Culprit
    names: list[str]
    """The headers or fields to blame. Their values are never shown."""
    misses: int
    """At least this many calls met it. Zero if it has the model suspended."""
    finding: str
    """What was seen. Unless `misses` is zero, it completes "So many calls ..."."""
    advice: str
    lines: list[str]
    """YAML for the model's rule or route, with what that setting holds already."""


def hints_for(model: Model) -> list[Hint]:
    """Lists the causes of a model's misses that matter, and that its settings have not removed."""
    facts = model.policy.facts
    if facts is None or "" not in model.policy.versions:
        return []
    route_hints = _of_a_route(model, facts.route) if facts.route else ()
    return [*_of_request_headers(model), *route_hints]


def log_new_hints(models: Iterable[Model]) -> None:
    """Logs each cause of a model's misses the first time that it is found."""
    for model in models:
        if not (model.counts.blamed or model.trust.varying_fields):
            continue
        for hint in hints_for(model):
            if hint.cause not in model.hints_logged:
                log.warning(
                    "calls do not hit",
                    model=model.name,
                    cause=hint.cause,
                    why=f"{hint.misses} calls {hint.finding}" if hint.misses else hint.finding,
                    hint=hint.advice,
                    add=hint.lines,
                )
                model.hints_logged.add(hint.cause)


def _of_request_headers(model: Model) -> Iterator[Hint]:
    rule, counts = model.policy.rule, model.counts
    chosen, named = model.policy.header_filter, rule.key_metadata or frozenset()

    def still_keyed(names: tuple[str, ...]) -> list[str]:
        keyed = [name for name in names if chosen.keeps(name.encode("latin-1"))]
        return keyed if named.isdisjoint(keyed) else []

    for cause in (Culprit.HEADERS, Culprit.CREDENTIALS):
        names, misses = _blamed(model, cause, counts.asked.answers, still_keyed)
        # Many callers, each with a credential of its own, also miss at first. But then they hit.
        is_usual = cause is Culprit.CREDENTIALS and misses <= counts.calls_by_status()[Status.HIT]
        if names and not is_usual:
            yield _hint(cause, names, misses, _line("ignore_metadata", rule.ignore_metadata, names))


def _of_a_route(model: Model, route: Route) -> Iterator[Hint]:
    watched, as_json = model.counts.asked.watched, [] if route.api == JSON else [f"api: {JSON}"]

    ignored = route.ignore_response_headers
    names, misses = _blamed(model, Culprit.RESPONSE_HEADERS, watched, lambda n: {*n} - ignored)
    if names:
        line = _line("ignore_response_headers", ignored, names)
        yield _hint(Culprit.RESPONSE_HEADERS, names, misses, line)

    names, misses = _blamed(model, Culprit.RESPONSE_BODY, watched, list)
    if names and (route.ignore_fields or route.batch):
        yield _hint(Culprit.RESPONSE_BODY, names, misses)

    fields = route.ignore_fields
    names, misses = _blamed(model, Culprit.FIELDS, watched, lambda n: {*n} - fields)
    if names and all(map(_is_path, names)):
        yield _hint(Culprit.FIELDS, names, misses, *as_json, _line("ignore_fields", fields, names))

    misses = model.counts.blamed.get((Culprit.WHITE_SPACE, ()), 0)
    if route.api == OPAQUE and _matters(misses, watched):
        yield _hint(Culprit.WHITE_SPACE, [], misses, *as_json)

    varying = model.trust.varying_fields
    if (model.trust.suspension or model.trust.varying_tenant) and any(varying):
        names = [name for name in varying if name]
        line = _line("ignore_response_fields", route.ignore_response_fields, names)
        hint = _hint(Culprit.RESPONSE_FIELDS, names, 0, line)
        if not all(_is_path(name) and not _holds_the_answer(route, name) for name in varying):
            hint = hint._replace(advice=_NO_REMEDY, lines=[])
        yield hint


def _blamed(
    model: Model, cause: Culprit, among: int, left_of: Callable[[tuple[str, ...]], Collection[str]]
) -> tuple[list[str], int]:
    """Returns the names blamed for a cause, and for how many misses.

    It leaves out those that have made little difference, or that an answer has been seen to depend
    on. `left_of` picks from a set of names those that the settings do not cover yet.
    """
    blamed, total = model.counts.blamed, 0
    found: set[str] = set()
    for (culprit, names), misses in blamed.items():
        if culprit is cause and _matters(misses, among) and (Culprit.INPUT, names) not in blamed:
            left = left_of(names)
            found.update(left)
            total += misses if left else 0
    return sorted(found), total


def _matters(misses: int, among: int) -> bool:
    return misses >= max(_FEWEST_MISSES, among * _LEAST_SHARE)


def _is_path(name: str) -> bool:
    """Whether the settings would take this as the path of a field."""
    try:
        _FIELD_PATH.validate_python(name)
    except ValidationError:
        return False
    return True


def _holds_the_answer(route: Route, path: str) -> bool:
    if route.api in (EMBEDDINGS, CHAT):
        return route.api == CHAT or is_within("data.embedding", path)
    return route.batch is not None and is_within(route.batch.response, path)


def _line(setting: str, present: Iterable[str], added: Iterable[str]) -> str:
    """Writes a setting's list as one line of YAML, of which JSON is a part."""
    return f"{setting}: {json.dumps(sorted({*present, *added}), ensure_ascii=False)}"


def _hint(cause: Culprit, names: list[str], misses: int, *lines: str) -> Hint:
    finding, advice = _WORDS[cause]
    return Hint(cause, names, misses, finding.format(names=", ".join(names)), advice, list(lines))
