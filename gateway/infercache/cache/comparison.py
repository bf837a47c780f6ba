"""What may differ between two answers that count as the same, and what was found to differ."""

from dataclasses import dataclass, field

from infercache.config.reuse import Tolerance
from infercache.models.policy import Policy


@dataclass(slots=True)
class Comparison:
    """The terms on which answers are compared. An API that finds a difference names it here."""

    tolerance: Tolerance
    ignored: frozenset[str] = frozenset()
    """The dotted paths of the JSON fields that are not compared."""
    differing: list[str] = field(default_factory=list)
    """The paths of the first fields that differed. An empty path is the answer as a whole."""

    @classmethod
    def under(cls, policy: Policy) -> "Comparison":
        """Begins a comparison of one model's answers."""
        route = policy.facts.route if policy.facts else None
        return cls(policy.rule.tolerance, route.ignore_response_fields if route else frozenset())
