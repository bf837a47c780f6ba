"""The table of models: the operator's rules applied to what the upstreams serve."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from cachetools import LRUCache

from infercache.config.globs import is_glob
from infercache.config.routes import DEFAULT_UPSTREAM, Route
from infercache.config.rules import names_exactly, rule_for, upstream_of
from infercache.config.settings import Rule, Settings
from infercache.errors import ConfigError
from infercache.models.coordinator import Coordinator
from infercache.models.credentials import Credentials
from infercache.models.fair_limit import FairLimit
from infercache.models.policy import Policy, Version, caches_streams
from infercache.models.state import Model
from infercache.protocol.caller import mark_of
from infercache.protocol.digest import HASHES, length_prefixed
from infercache.protocol.headers import CLIENT_ADDRESSES, HeaderFilter, is_always_keyed
from infercache.protocol.key import keyspace
from infercache.protocol.outcome import Reason
from infercache.telemetry.counters import OTHER_MODELS, Counters
from infercache.upstream.catalog import Catalog
from infercache.upstream.facts import ModelFacts
from infercache.upstream.identity import KeyScheme, key_scheme
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Replicas

_NO_RULE = Rule(match="*", cache=False, verify_every=math.inf)
_UNKNOWN = Policy(_NO_RULE, None, Reason.UNKNOWN_MODEL)
_REMEMBERED_NAMES = 16384
_NEW = Policy(_NO_RULE, None, Reason.NOT_ENABLED)


class Changes(NamedTuple):
    """The models whose answers a rebuild has put in doubt."""

    vanished: list[str]
    rolled_out: list[str]
    """Their replicas differed, and now agree."""
    reconfigured: list[str]
    """Their configs changed in a way that keys of format 1 do not show."""
    replaced: list[str]
    """They have other versions or configs, and so new keys."""
    rerouted: list[str]
    """A reload has moved them to another upstream, or has changed whether they are routes, or
    how those routes store answers."""


class Upkeep(Protocol):
    """Does what follows from a change in the table, beside the change itself."""

    def rule_applies(self, model: Model, rule: Rule, facts: ModelFacts) -> None:
        """Sets up what a rule asks for, before the model's policy is made from that rule."""

    def policy_changed(self, model: Model, old: Policy) -> None: ...

    def model_vanished(self, name: str) -> None: ...


@dataclass
class ModelTable:
    """Finds models by name. Nothing else writes their policies."""

    settings: Settings
    catalogs: Mapping[str, Catalog]
    """For every upstream."""
    http_catalogs: Mapping[str, Catalog]
    """For those that have `urls`."""
    _generation_of: Callable[[str], tuple[bytes, frozenset[bytes]]]
    """A model's token, and its bans."""
    _upkeep: Upkeep
    _discover: Callable[[str], Awaitable[None]]
    """Looks for a model that is not known, and makes it ready for use if it is found."""
    _backlog: FairLimit
    _counters: Counters
    _credentials: Credentials
    _coordinator: Coordinator
    known: dict[str, Model] = field(default_factory=dict)
    age_limit: float = math.inf
    declared: dict[str, Catalog] = field(init=False)
    """The models that the settings declare. Each hides any namesake that a server lists."""
    homes: LRUCache[str, str] = field(default_factory=lambda: LRUCache(_REMEMBERED_NAMES))
    """The upstream on which each model was last found, so that it can be loaded there again."""
    key_schemes: dict[str, KeyScheme] = field(init=False)
    """By upstream. A saved catalog may replace the one that the settings give."""
    on_change: list[Callable[[], None]] = field(default_factory=list)
    """Each is called when any model's policy is replaced, as it is by every purge."""
    on_reload: list[Callable[[], None]] = field(default_factory=list)
    """Each is called once the table has been rebuilt under new settings."""
    _calls_seen: dict[str, dict[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        refuse_unkeyable_headers(self.settings)
        self.key_schemes = {name: key_scheme(self.settings, name) for name in self.catalogs}
        self._find_declared()

    @property
    def default_catalog(self) -> Catalog:
        """The catalog of the upstream named `default`, or else of one with gRPC addresses."""
        named = self.catalogs.get(DEFAULT_UPSTREAM)
        return named or max(self.catalogs.values(), key=lambda each: each.has_addresses)

    @property
    def reserved(self) -> int:
        """The bytes of memory that the cached models' rules reserve."""
        rules = (model.policy.rule for model in self.known.values())
        return sum(rule.reserve for rule in rules if rule.cache)

    def named(self, upstream: str) -> list[str]:
        """Lists the models that the rules name exactly, and that may be on this upstream."""
        rules = self.settings.models
        names = [rule.match for rule in rules if names_exactly(rule)]
        names += [name for rule in rules for name in rule.depends_on]
        return [
            name
            for name in dict.fromkeys(names)
            if upstream_of(rule_for(self.settings, name)) in (upstream, None)
            and name not in self.declared
        ]

    def busy(self, upstream: str) -> set[str]:
        """Returns the cached models called since this upstream last asked, and their callees."""
        cached = (model for model in self.known.values() if model.policy.rule.cache)
        calls = {model.name: sum(model.counts.calls.values()) for model in cached}
        before, self._calls_seen[upstream] = self._calls_seen.get(upstream, {}), calls
        names = {name for name, count in calls.items() if count != before.get(name, 0)}
        return names.union(*(self.known[name].policy.callees for name in names))

    def catalog_for(self, name: str) -> Catalog:
        """Returns the catalog of the upstream to which KServe v2 calls about a name go."""
        model = self.served(name)
        return model.catalog if model else self._home_of(name)

    def served(self, name: str) -> Model | None:
        """Returns the model that a KServe v2 call means by a name; None for a route or unknown."""
        return None if name in self.declared else self.known.get(name)

    def catalogs_of(self, upstream: str) -> list[Catalog]:
        """Returns an upstream's gRPC and HTTP catalogs, less any that has no addresses.

        The first says whether the upstream has answered. There are none once a reload removes it.
        """
        sides = (self.catalogs.get(upstream), self.http_catalogs.get(upstream))
        return [side for side in sides if side and side.has_addresses]

    def replicas_of(self, upstream: str) -> list[Replica]:
        """Returns an upstream's replicas: those of its `addresses`, and of its `urls`."""
        return [replica for each in self.catalogs_of(upstream) for replica in each.replicas.all]

    async def look_up(self, name: str) -> Model:
        """Returns a model, asking the upstream if its name is new.

        A name that no upstream serves gets a stand-in.
        """
        if name not in self.known:
            await self._discover(name)
        return self.known.get(name) or self.stand_in(name)

    async def ask_upstreams_about(self, name: str) -> None:
        """Asks a name's likeliest upstream about it, and then the others unless a rule chooses."""
        await (catalog := self.catalog_for(name)).look_up(name)
        if name not in self.known and not upstream_of(rule_for(self.settings, name)):
            others = (each for each in self.catalogs.values() if each is not catalog)
            await asyncio.gather(*(each.look_up(name) for each in others))

    def stand_in(self, name: str) -> Model:
        """Makes a model for a name that the upstream does not serve. Nothing remembers it."""
        return self._new_model(name, self._home_of(name), _UNKNOWN, counted_as=OTHER_MODELS)

    def _new_model(self, name: str, catalog: Catalog, policy: Policy, counted_as: str) -> Model:
        shared = self._backlog, self._credentials, self._coordinator
        counts = self._counters.model(counted_as)
        return Model(name, catalog, self._http_replicas(catalog), policy, counts, *shared)

    def _http_replicas(self, catalog: Catalog) -> Replicas:
        return self.http_catalogs.get(catalog.replicas.name, catalog).replicas

    def rebuild(self, settings: Settings) -> Changes:
        """Rebuilds every model's policy, after new settings or a change in what upstreams serve."""
        is_reload, self.settings, before = settings is not self.settings, settings, self.known
        self._find_declared()
        if len(self.catalogs) > 1:
            served = (model for model in before.values() if model.catalog.discovers_models)
            self.homes.update({model.name: model.catalog.replicas.name for model in served})
            default = self.default_catalog
            self.homes.update(dict.fromkeys(default.models, default.replicas.name))
        homes = {
            name: catalog
            for catalog in self.catalogs.values()
            for name in catalog.models
            if self._home_of(name) is catalog
        } | self.declared
        # A route and a served model may have one name, but their calls in flight cannot be mixed.
        kept = {
            name: model
            for name, model in before.items()
            if name in homes and homes[name].discovers_models == model.catalog.discovers_models
        }
        self.known = {
            name: kept.get(name) or self._new_model(name, catalog, _NEW, counted_as=name)
            for name, catalog in homes.items()
        }
        changes = Changes([name for name in before if name not in self.known], [], [], [], [])
        for name, model in self.known.items():
            # The servers that it leaves could change unnoticed before it returns to them.
            has_moved = is_reload and model.catalog.replicas.name != homes[name].replicas.name
            model.catalog, old = homes[name], before.get(name, model).policy.facts
            facts, model.http_replicas = homes[name].models[name], self._http_replicas(homes[name])
            if has_moved or (old and _storing_terms(old.route) != _storing_terms(facts.route)):
                changes.rerouted.append(name)
            elif old and old.obstacle is Reason.REPLICAS_DIFFER and facts.obstacle is None:
                changes.rolled_out.append(name)
            elif old and old.fingerprint == facts.fingerprint and old.exact != facts.exact:
                changes.reconfigured.append(name)
            elif old and (old.fingerprint, old.versions) != (facts.fingerprint, facts.versions):
                changes.replaced.append(name)
            self._upkeep.rule_applies(model, self._rule(facts), facts)
            self.update(model)
        for name in before.keys() - kept.keys():
            before[name].policy = _UNKNOWN
        for name in changes.vanished:
            self._upkeep.model_vanished(name)
        for tell in self.on_reload if is_reload else ():
            tell()
        return changes

    def _find_declared(self) -> None:
        self.declared = {name: each for each in self.http_catalogs.values() for name in each.models}

    def update(self, model: Model) -> None:
        """Replaces a model's policy, after a change in its rule, facts, trust or generation."""
        if self.known.get(model.name) is not model:
            return
        old, model.policy = model.policy, self._policy(model, model.catalog.models[model.name])
        self._upkeep.policy_changed(model, old)
        for tell in self.on_change:
            tell()

    def limit_age(self, seconds: float) -> None:
        """Sets the greatest age at which any model's answers are served."""
        if seconds != self.age_limit:
            self.age_limit = seconds
            for model in self.known.values():
                model.policy = replace(model.policy, age_limit=seconds)

    def _home_of(self, name: str) -> Catalog:
        """Finds a name's upstream: its rule's, or the one that has or had it, or the default."""
        if upstream := upstream_of(rule_for(self.settings, name)):
            return self.catalogs[upstream]
        default = self.default_catalog
        home = self.catalogs.get(self.homes[name]) if name in self.homes else None
        # A namesake elsewhere must not answer for a model that the default has, or may have.
        if not default.loaded or name in default.models or home is default:
            return default
        having = [catalog for catalog in self.catalogs.values() if name in catalog.models]
        return having[0] if len(having) == 1 else home or default

    def _facts_of(self, name: str) -> ModelFacts | None:
        return self._home_of(name).models.get(name)

    def _callees(self, facts: ModelFacts) -> frozenset[str]:
        """Returns the models that a model calls, as steps or by `depends_on`, at any depth."""
        found, waiting = set(facts.steps), [facts.name, *facts.steps]
        while waiting:
            rule = rule_for(self.settings, waiting.pop())
            for name in rule.depends_on if rule else ():
                callee = self._facts_of(name)
                new = {name, *(callee.steps if callee else ())} - found
                found |= new
                waiting += new
        return frozenset(found - {facts.name})

    def _rule(self, facts: ModelFacts) -> Rule:
        catalog = self.declared.get(facts.name) or self._home_of(facts.name)
        return catalog.rule_for(self.settings, facts)

    def _policy(self, model: Model, facts: ModelFacts) -> Policy:
        """Makes a model's policy from its rule, facts, trust and generation."""
        rule = self._rule(facts)
        shadow = Reason.SHADOW if rule.cache == "shadow" or self.settings.shadow else None
        callees = self._callees(facts)
        called = {name: self._facts_of(name) for name in sorted(callees - facts.steps)}
        differ = any(each and each.obstacle is Reason.REPLICAS_DIFFER for each in called.values())
        obstacle = facts.obstacle or (Reason.REPLICAS_DIFFER if differ else None)
        bypass = obstacle or model.trust.suspension or shadow
        salt = self._salt_of_rules(callees) + _salt_of_facts(called)
        generation, bans = self._generation_of(model.name) if rule.cache else (b"", frozenset())
        exact = [each.exact for each in (facts, *called.values()) if each]
        configs = length_prefixed(facts.fingerprint, *exact)
        versions = (
            self._versions(model, facts, generation, bans, salt, configs) if rule.cache else {}
        )
        served = model.catalog.models
        steps = [served[name] for name in facts.steps if name in served]
        return Policy(
            rule,
            facts,
            bypass if rule.cache else Reason.NOT_ENABLED,
            is_turned_off=not rule.cache and rule_for(self.settings, model.name) is not None,
            is_triton=model.catalog.is_triton,
            suspended_tenant=model.trust.varying_tenant,
            generation=generation,
            bans=bans,
            versions=versions,
            header_filter=HeaderFilter(
                rule.ignore_metadata | self.settings.ignore_metadata,
                rule.key_metadata,
                self.settings.tenant_header or "",
            ),
            mark=mark_of(model.catalog.replicas.name, model.name),
            upstream_mark=mark_of(model.catalog.replicas.name),
            recheck_credentials=self.settings.recheck_credentials,
            lifetime=rule.max_ttl or rule.ttl,
            age_limit=self.age_limit,
            refreshes_ahead=rule.max_ttl is not None,
            reuses=bool(rule.rows or rule.steps or rule.normalize or rule.similar),
            by_rows=self._is_by_rows(facts),
            similar=rule.similar,
            has_prefixes=rule.prefixes is not None,
            status_in_parameters=rule.status_in_parameters,
            streams=caches_streams(rule, facts, model.catalog.is_triton),
            has_step_by_rows=any(map(self._is_by_rows, steps)),
            has_similar=any(self._rule(each).similar for each in (facts, *steps)),
            callees=callees,
        )

    def _is_by_rows(self, facts: ModelFacts) -> bool:
        """Whether a model's rule asks for rows, and nothing known of the model forbids them."""
        rule, model = self._rule(facts), self.known.get(facts.name)
        has_rows = facts.max_batch_size != 0 and not (rule.steps and facts.steps)
        return rule.rows and has_rows and model is not None and not model.trust.rows_depend

    def _versions(
        self,
        model: Model,
        facts: ModelFacts,
        generation: bytes,
        bans: frozenset[bytes],
        salt: str,
        configs: bytes,
    ) -> dict[str, Version]:
        """Makes the keyspace of each of a model's versions. The empty name is the latest."""
        rule, scheme = self._rule(facts), self.key_schemes[model.catalog.replicas.name]
        # Rows cut from batches must never answer a model that is cached whole.
        revision = rule.revision + "\0rows" * self._is_by_rows(facts) + salt
        # Under shadow, a normalised request's key holds the answer to the request as it came.
        if rule.normalize and (rule.cache == "shadow" or self.settings.shadow):
            revision += "\0shadow"
        versions = {}
        for name in facts.versions or ("",):
            space = keyspace(
                HASHES[scheme.hash_name],
                upstream=model.catalog.replicas.name,
                model=model.name,
                version=name,
                revision=revision,
                generation=generation,
                fingerprint=configs,
                triton=model.catalog.is_triton and bool(name),
                ignored_metadata=rule.ignore_metadata | self.settings.ignore_metadata,
                key_metadata=rule.key_metadata,
                tenant_header=self.settings.tenant_header or "",
                bans=bans,
                identity=scheme.identity,
            )
            counts = model.counts.version(name)
            versions[name] = Version(name if facts.versions else None, generation, space, counts)
        return versions | {"": versions[facts.latest]}

    def _salt_of_rules(self, callees: frozenset[str]) -> str:
        """Returns what the rules of a model's callees add to its keys.

        Its answers are made from theirs, so a rule that retires those must retire it.
        """
        salt, tenant_header = "", self.settings.tenant_header or ""
        for name in sorted(callees):
            if rule := rule_for(self.settings, name):
                reach = HeaderFilter(rule.ignore_metadata, rule.key_metadata, tenant_header).reach
                if rule.revision or rule.ignore_metadata or reach:
                    named = json.dumps([name, rule.revision, sorted(rule.ignore_metadata)])
                    salt += "\0" + named + reach.hex()
        return salt


def refuse_unkeyable_headers(settings: Settings) -> None:
    """Raises ConfigError if `key_metadata` counts on a header that would separate no callers."""
    if mistakes := [
        f"models[{index}].key_metadata: {name} differs from call to call, or is the transport's "
        "own, and so cannot be keyed; remove it"
        for index, rule in enumerate(settings.models)
        for name in sorted(rule.key_metadata or ())
        if not (
            is_glob(name) or is_always_keyed(name.encode()) or name.encode() in CLIENT_ADDRESSES
        )
    ]:
        raise ConfigError("\n".join(mistakes))


def _storing_terms(route: Route | None) -> object:
    """Returns those of a route's settings that its stored answers depend on.

    A path and a body are in each key, so a route can take other requests and keep its answers.
    """
    return route and dict(route, path=None, model=None, ignore_response_fields=None)


def _salt_of_facts(called: Mapping[str, ModelFacts | None]) -> str:
    """Returns what the versions and configs of `depends_on` models add to a key.

    An ensemble's own steps are in its fingerprint already.
    """
    return "".join(
        "\0" + json.dumps([name, facts and [sorted(facts.versions), facts.fingerprint.hex()]])
        for name, facts in called.items()
    )
