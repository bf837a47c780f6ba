"""Which rule governs a model."""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase

from infercache.config.globs import covers, is_glob
from infercache.config.routes import Route
from infercache.config.settings import Rule, Settings, inapplicable_to


def rule_for(settings: Settings, model_name: str) -> Rule | None:
    """Returns the first rule that matches a model, with the top-level `ttl` as its default."""
    for rule in settings.models:
        if fnmatchcase(model_name, rule.match):
            if "ttl" in rule.model_fields_set:
                return rule
            return rule.model_copy(update={"ttl": settings.ttl})
    return None


def rule_for_route(settings: Settings, route: Route) -> Rule:
    """Returns a route's rule, less the settings that do not apply to its API.

    A route is cached even if no rule matches it, and its batches by rows unless a rule says not.
    """
    rule = rule_for(settings, route.name) or Rule(match="*", ttl=settings.ttl)
    changes = {key: Rule.model_fields[key].default for key in inapplicable_to(route)}
    if route.has_batches and "rows" not in rule.model_fields_set:
        changes["rows"] = True
    return rule.model_copy(update=changes)


def for_replay(rule: Rule) -> Rule:
    """Adapts a rule to an offline gateway: nothing expires, and the upstream is never asked."""
    never = {"ttl": math.inf, "max_ttl": None, "verify_every": math.inf, "prefixes": None}
    return rule.model_copy(update={**never, "cache": bool(rule.cache)})


def names_exactly(rule: Rule) -> bool:
    """Whether the rule names one model, rather than being a glob."""
    return not is_glob(rule.match)


def upstream_of(rule: Rule | None) -> str | None:
    """Returns the upstream that a rule names. With none, a model goes where it is served."""
    return rule.upstream if rule and "upstream" in rule.model_fields_set else None


def rules_with(rules: Iterable[Rule], globs: Iterable[str]) -> tuple[Rule, ...]:
    """Returns the rules with a new rule that caches each `--model` glob.

    A new rule goes before the first rule that covers its glob, and takes that rule's other
    settings; or else it goes last. So `--model '*'` neither undoes a narrower `cache: false` nor
    drops a `revision`.
    """
    merged = list(rules)
    for glob in globs:
        new = Rule(match=glob)
        at = next((at for at, rule in enumerate(merged) if covers(rule.match, glob)), len(merged))
        if at < len(merged):
            new = merged[at].model_copy(update={"match": glob, "cache": True})
            if merged[at].match == glob:
                del merged[at]
        merged.insert(at, new)
    return tuple(merged)


def hidden_rules(settings: Settings) -> list[str]:
    """Returns a warning for each rule or route that an earlier glob keeps from applying."""
    routes = settings.routes
    return [
        f"the route {_label(route)} never applies, as {_label(first)} comes first"
        for at, route in enumerate(routes)
        if (first := next((each for each in routes[:at] if _hides(each, route)), None))
    ] + [
        f"the rule for {rule.match!r} never applies, as the one for {wide.match!r} comes first"
        for at, rule in enumerate(settings.models)
        if (wide := next((r for r in settings.models[:at] if covers(r.match, rule.match)), None))
    ]


def _hides(first: Route, later: Route) -> bool:
    if not covers(first.path, later.path):
        return False
    return first.model is None or (later.model is not None and covers(first.model, later.model))


def _label(route: Route) -> str:
    return route.path if route.model is None else f"{route.path} for {route.model}"
