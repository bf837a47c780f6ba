"""The table of models: the operator's rules applied to what the upstreams serve."""

import json
import math
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial

from infercache.coherence.generations import Generations
from infercache.config.rules import names_exactly, rule_for
from infercache.config.settings import DEFAULT_UPSTREAM, Rule, Settings
from infercache.models.report import log_verdict
from infercache.models.state import Model, Scope
from infercache.protocol.digest import HASHES
from infercache.protocol.key import keyspace
from infercache.telemetry.background import Background
from infercache.telemetry.counters import OTHER_MODELS, Counters
from infercache.telemetry.outcomes import Reason
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.prefixes.steering import Steering
from infercache_backends.memory.quota import Quota
from infercache_backends.memory.store import MemoryStore

_STAND_IN = Rule(match="*", cache=False, verify_every=math.inf)


class Models:
    def __init__(
        self,
        settings: Settings,
        catalogs: Mapping[str, Catalog],
        generations: Generations,
        local: MemoryStore,
        counters: Counters,
        clock: Callable[[], float],
    ) -> None:
        self.known: dict[str, Model] = {}
        self.catalogs = catalogs
        self.default_catalog = catalogs.get(DEFAULT_UPSTREAM) or next(iter(catalogs.values()))
        self._generations = generations
        self._local = local
        self._counters = counters
        self._clock = clock
        self.on_replicas_agree: Callable[[str], object] = lambda _name: None
        self.after_look_up: Callable[[], Awaitable[None]] | None = None
        self._age_limit = math.inf
        self.refreshes = Background()
        self._hash = HASHES[settings.key_hash]
        self.apply(settings)
        for catalog in catalogs.values():
            catalog.on_change = self.rebuild
            catalog.on_doubt = partial(self._verify_soon, catalog)

    def apply(self, settings: Settings) -> None:
        self.settings = settings
        for name, catalog in self.catalogs.items():
            catalog.named = [
                rule.match
                for rule in settings.models
                if rule.upstream == name and names_exactly(rule)
            ]
        self.rebuild()

    @property
    def reserved(self) -> int:
        return sum(model.rule.reserve for model in self.known.values() if model.rule.cache)

    def limit_age(self, seconds: float) -> None:
        if seconds != self._age_limit:
            self._age_limit = seconds
            for model in self.known.values():
                model.age_limit = seconds

    def catalog_for(self, name: str) -> Catalog:
        if model := self.known.get(name):
            return model.catalog
        rule = rule_for(self.settings, name)
        return self.catalogs[rule.upstream] if rule else self.default_catalog

    async def look_up(self, name: str) -> Model:
        """A name that is not served gets a stand-in, which no table or label remembers."""
        catalog = self.catalog_for(name)
        if name not in self.known:
            await catalog.look_up(name)
            if name in self.known and self.after_look_up:
                await self.after_look_up()
        if model := self.known.get(name):
            return model
        counts = self._counters.model(OTHER_MODELS)
        return Model(name, catalog, _STAND_IN, None, counts, Reason.UNKNOWN_MODEL)

    def rebuild(self) -> None:
        """Model objects outlive a rebuild, so what they have learned does too."""
        before, self.known = self.known, {}
        agreed = []
        for catalog in self.catalogs.values():
            for name, facts in catalog.models.items():
                if name in self.known or self.catalog_for(name) is not catalog:
                    continue
                model = self.known[name] = before.get(name) or self._new_model(catalog, name)
                differed = model.facts and model.facts.obstacle is Reason.REPLICAS_DIFFER
                if differed and facts.obstacle is None:
                    agreed.append(name)
                model.catalog, model.facts = catalog, facts
                self._set_rule(model, facts)
                self._set_prefixes(model, facts)
                self.update(model)
        for name in before.keys() - self.known.keys():
            before[name].bypass, before[name].facts = Reason.UNKNOWN_MODEL, None
            self._local.retire(name, None)
            self._local.set_quota(name, Quota())
            self._generations.rotate(name)  # it may come back with other weights
        self._generations.keep_only(self.known)
        for name in agreed:
            self.on_replicas_agree(name)

    def update(self, model: Model) -> None:
        """Works out again what follows from a model's rule, facts, trust and generation."""
        if (facts := model.facts) is None:
            return
        shadow = Reason.SHADOW if model.rule.cache == "shadow" else None
        bypass = facts.obstacle or model.trust.suspension or shadow
        bypass = bypass if model.rule.cache else Reason.NOT_ENABLED
        if bypass != model.bypass:
            model.bypass = bypass
            log_verdict(model)
        generation = self._generations.token(model.name) if model.rule.cache else b""
        if generation != model.generation:
            model.generation, model.oldest_hit = generation, math.inf
            self._local.retire(model.name, generation)
            if model.trust.suspension is None:
                model.trust.sample = None
        has_rows = model.max_batch_size != 0 and not (model.rule.steps and facts.steps)
        model.by_rows = model.rule.rows and has_rows and not model.trust.rows_depend
        model.scopes = self._scopes(model, facts) if model.rule.cache else {}

    def _new_model(self, catalog: Catalog, name: str) -> Model:
        return Model(name, catalog, _STAND_IN, None, self._counters.model(name), Reason.NOT_ENABLED)

    def _set_rule(self, model: Model, facts: ModelFacts) -> None:
        rule = rule_for(self.settings, model.name)
        rule = rule or Rule(match="*", cache=facts.opted_in, ttl=self.settings.ttl)
        if rule.verify_every != model.rule.verify_every:
            model.verify_at, model.oldest_hit = self._clock() + rule.verify_every, math.inf
            # Replicas may differ from the start, and one that has served nothing shows no reload.
            if len(model.catalog.replicas.all) > 1 and rule.verify_every < math.inf:
                model.verify_at = 0.0
        model.rule, model.age_limit = rule, self._age_limit
        model.lifetime, model.refreshes_ahead = rule.max_ttl or rule.ttl, rule.max_ttl is not None
        model.has_extras = bool(
            rule.rows or rule.steps or rule.normalize or rule.similar or rule.status_in_parameters
        )
        limits = rule.max_entries or math.inf, rule.max_size or math.inf
        self._local.set_quota(model.name, Quota(*limits, rule.reserve, rule.when_full == "keep"))

    def _set_prefixes(self, model: Model, facts: ModelFacts) -> None:
        """What was learned of prefixes outlasts a change of rule, but not of input or upstream."""
        if (settings := model.rule.prefixes) is None:
            model.keep_warm = None
            return
        keep_first = (settings.when_full or model.rule.when_full) == "keep"
        replicas, old = model.catalog.replicas, model.keep_warm and model.keep_warm.steering
        if old and old.replicas is replicas and old.settings.input == settings.input:
            old.configure(facts, settings, keep_first)
        else:
            steering = Steering(replicas, facts, settings, keep_first)
            model.keep_warm = KeepWarm(steering, model.catalog, self.refreshes)

    def _verify_soon(self, catalog: Catalog, names: Collection[str] | None) -> None:
        for model in self.known.values():
            doubted = model.catalog is catalog and (names is None or model.is_or_holds(names))
            if doubted and model.rule.verify_every < math.inf:
                model.verify_at = 0.0

    def _scopes(self, model: Model, facts: ModelFacts) -> dict[str, Scope]:
        generation = model.generation
        # Rows cut from batches must never answer a model that is cached whole.
        revision = model.rule.revision + "\0rows" * model.by_rows + self._salt_of_steps(facts)
        scopes = {}
        for version in facts.versions or ("",):
            space = keyspace(
                self._hash,
                upstream=model.catalog.replicas.name,
                model=model.name,
                version=version,
                revision=revision,
                generation=generation,
                fingerprint=facts.fingerprint,
                triton=model.catalog.is_triton and bool(version),
                ignored_metadata=model.rule.ignore_metadata,
            )
            counts = model.counts.version(version)
            scopes[version] = Scope(version if facts.versions else None, generation, space, counts)
        return scopes | {"": scopes[facts.latest]}

    def _salt_of_steps(self, facts: ModelFacts) -> str:
        """An ensemble's answers are made of its steps', so a rule that retires those retires it."""
        rules = ((name, rule_for(self.settings, name)) for name in sorted(facts.steps))
        return "".join(
            "\0" + json.dumps([name, rule.revision, sorted(rule.ignore_metadata)])
            for name, rule in rules
            if rule and (rule.revision or rule.ignore_metadata)
        )
