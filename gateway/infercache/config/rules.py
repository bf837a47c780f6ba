"""Which rule governs a model."""

from fnmatch import fnmatchcase

from infercache.config.settings import Rule, Settings


def rule_for(settings: Settings, model_name: str) -> Rule | None:
    """The first rule that matches, with the top-level `ttl` if it has none of its own."""
    for rule in settings.models:
        if fnmatchcase(model_name, rule.match):
            if "ttl" in rule.model_fields_set:
                return rule
            return rule.model_copy(update={"ttl": settings.ttl})
    return None


def names_exactly(rule: Rule) -> bool:
    """Whether the rule names one model, rather than being a glob."""
    return not any(wildcard in rule.match for wildcard in "*?[")
