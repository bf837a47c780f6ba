"""Sets up what a model's rule asks for beside its policy, once for the whole gateway."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from infercache.config.settings import Rule
from infercache.models.policy import Policy
from infercache.models.report import log_verdict
from infercache.models.state import Model
from infercache.telemetry.background import Background
from infercache.upstream.facts import ModelFacts
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.prefixes.steering import Steering
from infercache_backends.store import LocalCapacity, Quota


def quota_of(rule: Rule) -> Quota:
    """Returns the memory store's quota for a model with this rule."""
    limits = rule.max_entries or math.inf, rule.max_size or math.inf
    return Quota(*limits, rule.reserve, rule.when_full == "keep")


@dataclass
class ModelUpkeep:
    """Schedules verification, sets quotas, keeps prefixes warm, and lets retired answers go."""

    _capacity: LocalCapacity
    _refreshes: Background
    _on_change: Callable[[str], None]
    _on_bans: Callable[[Model, frozenset[bytes]], None]
    """Told of a model's new bans, whose answers can be let go."""
    _clock: Callable[[], float]

    def rule_applies(self, model: Model, rule: Rule, facts: ModelFacts) -> None:
        """Schedules a model's verification, sets its quota, and sets up its prefixes."""
        replicas = model.catalog.replicas
        if rule.verify_every != model.policy.rule.verify_every:
            # Replicas may differ from the start, and one that has served nothing shows no reload.
            wait = 0.0 if len(replicas.all) > 1 else rule.verify_every
            model.trust.verify_at = self._clock() + wait
        self._capacity.set_quota(model.name, quota_of(rule))
        if (prefixes := rule.prefixes) is None:
            model.keep_warm = None
            return
        keep_first = (prefixes.when_full or rule.when_full) == "keep"
        old = model.keep_warm and model.keep_warm.steering
        # What was learned of prefixes outlasts a change of rule, but not of input or upstream.
        if old and old.replicas is replicas and old.settings.input == prefixes.input:
            old.configure(facts, prefixes, keep_first)
        else:
            steering = Steering(replicas, facts, prefixes, keep_first)
            model.keep_warm = KeepWarm(steering, model.catalog, self._refreshes)

    def policy_changed(self, model: Model, old: Policy) -> None:
        """Logs a model's new status, and frees the answers that its new policy retires."""
        if model.policy.bypass != old.bypass:
            log_verdict(model.name, model.policy)
        if model.policy.generation != old.generation:
            self._capacity.retire(model.name, model.policy.generation)
        elif bans := model.policy.bans - old.bans:
            self._on_bans(model, bans)
        self._on_change(model.name)

    def model_vanished(self, name: str) -> None:
        """Frees the answers and the quota of a model that is no longer served."""
        self._capacity.retire(name, None)
        self._capacity.set_quota(name, Quota())
        self._on_change(name)
