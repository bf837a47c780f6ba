"""The table of models: the operator's rules applied to what the upstreams serve."""

from collections.abc import Mapping

from infercache.cache.generations import Generations
from infercache.cache.model import Model, Scope
from infercache.cache.report import log_verdict
from infercache.config.rules import names_exactly, rule_for
from infercache.config.settings import DEFAULT_UPSTREAM, Rule, Settings
from infercache.telemetry.counters import OTHER_MODELS, Counters
from infercache.telemetry.outcomes import Reason
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts
from infercache.wire.digest import HASHES
from infercache.wire.key import keyspace
from infercache_backends.memory import MemoryStore


class Models:
    def __init__(
        self,
        settings: Settings,
        catalogs: Mapping[str, Catalog],
        generations: Generations,
        local: MemoryStore,
        counters: Counters,
    ) -> None:
        self.known: dict[str, Model] = {}
        self.catalogs = catalogs
        self.default_catalog = catalogs.get(DEFAULT_UPSTREAM) or next(iter(catalogs.values()))
        self._generations = generations
        self._local = local
        self._counters = counters
        self._hash = HASHES[settings.key_hash]
        self.apply(settings)
        for catalog in catalogs.values():
            catalog.on_change = self.rebuild

    def apply(self, settings: Settings) -> None:
        self.settings = settings
        for name, catalog in self.catalogs.items():
            catalog.named = [
                rule.match
                for rule in settings.models
                if rule.upstream == name and names_exactly(rule)
            ]
        self.rebuild()

    def catalog_for(self, name: str) -> Catalog:
        if model := self.known.get(name):
            return model.catalog
        rule = rule_for(self.settings, name)
        return self.catalogs[rule.upstream] if rule else self.default_catalog

    async def look_up(self, name: str) -> Model:
        """A name that is not served gets a stand-in, which no table or label remembers."""
        catalog = self.catalog_for(name)
        await catalog.look_up(name)
        if model := self.known.get(name):
            return model
        counts = self._counters.model(OTHER_MODELS)
        return Model(name, catalog, Rule(match="*"), None, counts, Reason.UNKNOWN_MODEL)

    def rebuild(self) -> None:
        """Model objects outlive a rebuild, so what they have learned does too."""
        before, self.known = self.known, {}
        for catalog in self.catalogs.values():
            for name, facts in catalog.models.items():
                if name not in self.known and self.catalog_for(name) is catalog:
                    self.known[name] = self._updated(before.get(name), catalog, facts)
        for name in before.keys() - self.known.keys():
            before[name].bypass = Reason.UNKNOWN_MODEL
            self._local.retire(name, b"")
        self._generations.keep_only(self.known)

    def _updated(self, model: Model | None, catalog: Catalog, facts: ModelFacts) -> Model:
        name = facts.name
        rule = rule_for(self.settings, name) or Rule(
            match="*", cache=facts.opted_in, ttl=self.settings.ttl
        )
        bypass = facts.obstacle if rule.cache else Reason.NOT_ENABLED
        changed = model is None or model.bypass != bypass
        model = model or Model(name, catalog, rule, facts, self._counters.model(name), bypass)
        model.catalog, model.rule, model.facts, model.bypass = catalog, rule, facts, bypass
        model.scopes = self._scopes(model, facts) if rule.cache else {}
        if changed:
            log_verdict(model)
        return model

    def _scopes(self, model: Model, facts: ModelFacts) -> dict[str, Scope]:
        generation = self._generations.token(model.name)
        self._local.retire(model.name, generation)
        scopes = {}
        for version in facts.versions or ("",):
            space = keyspace(
                self._hash,
                upstream=model.catalog.replicas.name,
                model=model.name,
                version=version,
                revision=model.rule.revision,
                generation=generation,
                fingerprint=facts.fingerprint,
                triton=model.catalog.is_triton and bool(version),
                ignored_metadata=model.rule.ignore_metadata,
            )
            counts = model.counts.version(version)
            scopes[version] = Scope(version if facts.versions else None, generation, space, counts)
        return scopes | {"": scopes[facts.latest]}
