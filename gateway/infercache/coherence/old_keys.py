"""Finds the answers that releases stored under key format 1. Such keys are read, never written.

Format 1 had a hash whose collisions could be crafted, and no upstream identity, so on a shared
store an old entry may be an unrelated server's. Old entries are therefore believed only if no saved
catalog names other servers, and only once the upstream has agreed with one of them.

Nothing here runs for a generation that was made since, so a new store and a purged model pay
nothing. For the others, it ends when the last old entry must have expired.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from infercache.cache.plan import Query
from infercache.coherence.generations import predates_key_format
from infercache.config.settings import Settings
from infercache.models.state import Lifetime
from infercache.models.table import ModelTable
from infercache.protocol.bans import banned_keys, tenant_purges
from infercache.protocol.digest import HASHES, Hash, length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, derive_key, dialect_of
from infercache.protocol.kserve.compare import Outputs, answers_agree
from infercache.protocol.kserve.response import storable
from infercache.protocol.posts.embeddings_reply import with_traits
from infercache.protocol.posts.stored import WHOLE, head_and_body
from infercache.protocol.terms import terms_of
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.upstream.identity import KeyScheme, shares_a_store
from infercache.upstream.record import CatalogRecord
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import Found

Search = Callable[[list[bytes]], Awaitable[list[Found]]]
"""Looks keys up in the slow tiers."""


def with_old_keys(
    scheme: KeyScheme, settings: Settings, upstream: str, saved: Iterable[CatalogRecord]
) -> KeyScheme:
    """Adds old keys to the scheme, unless a saved catalog shows that others use the store."""
    configured = settings.upstreams[upstream]
    ours = set(configured.addresses), set(configured.urls)
    for record in saved if shares_a_store(settings) else ():
        # An upgrade may add urls beside the addresses, so only what both name is compared.
        pairs = [pair for pair in zip(ours, record.endpoints(), strict=True) if all(pair)]
        if not pairs or any(mine != theirs for mine, theirs in pairs):
            return scheme
    return scheme._replace(
        old_hash_name=_hash_name(settings), old_routes=_routes(settings, upstream)
    )


def _hash_name(settings: Settings) -> str:
    return "sha256" if settings.key_hash == "sha256" else "xxh3"


def _routes(settings: Settings, upstream: str) -> tuple[tuple[str, bytes], ...]:
    """A route that had no name of its own had a digest of its urls in its keys."""
    urls = HASHES["xxh3"](length_prefixed(*sorted(set(settings.upstreams[upstream].urls))))
    routes = (route for route in settings.routes if route.upstream == upstream)
    return tuple(sorted({(each.name, urls * (each.name == each.path)) for each in routes}))


class OldKeys:
    """Looks for a query's answers under their old keys, and checks them against the upstream."""

    def __init__(
        self, models: ModelTable, background: Background, clock: Callable[[], float]
    ) -> None:
        self._models = models
        self._background = background
        self._clock = clock
        self._started = clock()
        self._checks: WeakKeyDictionary[Lifetime, asyncio.Task[bool | None]] = WeakKeyDictionary()
        """For each model, whether the upstream agreed with an old entry; None if it did not say."""

    def may_hold(self, query: Query) -> bool:
        """Whether it is worth looking under the query's old keys."""
        model = query.model
        return (
            predates_key_format(query.version.generation)
            and bool(self._models.key_schemes[model.catalog.replicas.name].old_hash_name)
            and self._clock() - self._started < model.policy.lifetime + model.policy.grace
        )

    def keys_of(self, query: Query) -> list[bytes]:
        """The old key for each of the query's keys, whether or not this gateway believes them."""
        if not predates_key_format(query.version.generation):
            return []
        space, headers = self._keyspace(query), query.call.keyed
        if query.batch is None:
            keys = [derive_key(space, headers, query.request)]
        else:
            keys = query.batch.keys(space, headers)
        tenant_header = (self._models.settings.tenant_header or "").encode()
        bans = query.model.policy.bans
        return under_old_bans(keys, bans, tenant_header, space.hash_bytes, headers)

    async def find(self, query: Query, keys: list[bytes], search: Search) -> list[Found]:
        """The old entries for these keys of the query, as if they were stored under those keys."""
        wanted = set(keys)
        pairs = zip(self.keys_of(query), query.keys, strict=True)
        new_keys = {old: new for old, new in pairs if new in wanted}
        return [
            Found(replace(upgraded, key=new_keys[entry.key]), tier)
            for entry, tier in await search(list(new_keys))
            if (upgraded := self._upgraded(query, entry))
        ]

    async def are_believed(self, query: Query, entry: Entry) -> bool:
        """Whether the model's old entries may be served. The first one found is verified."""
        model, settings = query.model, self._models.settings
        if settings.offline or (model.catalog.is_restored and not shares_a_store(settings)):
            return True
        if (check := self._checks.get(model.lifetime)) is None:
            check = self._background.spawn(self._check(query.only([entry.key]), entry))
            self._checks[model.lifetime] = check
        agreed = await asyncio.shield(check)
        if agreed is None and self._checks.get(model.lifetime) is check:
            del self._checks[model.lifetime]
        return bool(agreed) and query.is_current

    async def _check(self, query: Query, entry: Entry) -> bool | None:
        model = query.model
        try:
            async with asyncio.timeout(self._models.settings.limits.fill_time):
                _, reply = await model.infer(query.call, query.request, is_fill=True)
        except TimeoutError:
            return None
        body, fault = storable(reply, query.version.name, by_rows=model.policy.by_rows)
        if body is None or fault:
            return None
        agreed = await answers_agree(entry.body, body, model.policy.rule.tolerance)
        if not agreed:
            log.info("answers from before the upgrade differ, and are not served", model=model.name)
        return agreed

    def _keyspace(self, query: Query) -> Keyspace:
        settings, model, space = self._models.settings, query.model, query.version.keyspace
        upstream, facts = model.catalog.replicas.name, model.policy.facts
        scheme = self._models.key_schemes[upstream]
        hash_bytes = HASHES[scheme.old_hash_name or _hash_name(settings)]
        fingerprint = facts.fingerprint if facts else b""
        if model.policy.is_route:
            fingerprint = dict(scheme.old_routes or _routes(settings, upstream)).get(
                model.name, b""
            )
        return old_keyspace(space, hash_bytes, query.version.generation, fingerprint)

    def _upgraded(self, query: Query, entry: Entry) -> Entry | None:
        """The entry as it would be stored today; None if today it would not be."""
        if not query.model.policy.is_route or not entry.body:
            return entry
        if is_whole := WHOLE[0] in Outputs(entry.body).tensors:
            head, body = head_and_body(entry.body)
        else:
            body, head = with_traits(entry.body)
        entry = entry if is_whole else replace(entry, body=body)
        if self._models.settings.offline:
            return entry
        ignored = self._models.settings.ignored_response_headers(query.model.name)
        headers = [line.partition(b": ")[::2] for line in head.splitlines()]
        terms = terms_of([h for h in headers if h[0].lower() not in ignored], entry.created)
        if not body or terms is None or not terms.fit(query.version.keyspace.header_filter):
            return None
        return replace(entry, fresh_until=min(entry.fresh_until, entry.created + terms.lifetime))


def old_keyspace(
    new: Keyspace, hash_bytes: Hash, generation: bytes, fingerprint: bytes
) -> Keyspace:
    """The format 1 twin of a keyspace. Its keys are whole digests, to which no ban is applied."""
    names = length_prefixed("1") + new.names
    digest = hash_bytes(length_prefixed(names, generation, fingerprint, *new.header_filter.terms))
    dialect = dialect_of(hash_bytes, new.triton)
    return Keyspace(
        hash_bytes, digest, new.triton, new.header_filter, dialect, digest_bytes=len(digest)
    )


def under_old_bans(
    digests: list[bytes],
    bans: frozenset[bytes],
    tenant_header: bytes,
    hash_bytes: Hash,
    headers: KeyedHeaders,
) -> list[bytes]:
    """Turns format 1 digests into keys, as `Bans.key_for` does for today's."""
    tags, purges, banned = (
        headers.tenant_tags(tenant_header),
        tenant_purges(bans),
        banned_keys(bans),
    )
    salt, tag = b"".join(purges.get(each, b"") for each in tags), b"".join(tags[:1])
    keys = []
    for digest in digests:
        key = (hash_bytes(digest + salt) if salt else digest) + tag
        while key in banned:
            key = hash_bytes(key) + tag
        keys.append(key)
    return keys
