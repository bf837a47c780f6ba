"""Finds the answers that releases stored under key format 1. Such keys are read, never written.

Format 1 had a hash whose collisions could be crafted, and no upstream identity, so on a shared
store an old entry may be an unrelated server's. Old entries are therefore believed only if no saved
catalog names other servers, and only once the upstream has agreed with one of them.

Nothing here runs for a generation that was made since, so a new store and a purged model pay
nothing. For the others, it ends when the last old entry must have expired.
"""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from weakref import WeakKeyDictionary

from infercache.cache.api import all_agree, answers_in
from infercache.cache.asking import ask, completed
from infercache.cache.path import Search
from infercache.cache.plan import Query
from infercache.coherence.generations import predates_key_format
from infercache.coherence.old_scheme import old_hash_name, old_routes
from infercache.models.state import Lifetime
from infercache.models.table import ModelTable
from infercache.protocol.bans import banned_keys, tenant_purges
from infercache.protocol.digest import HASHES, Hash, length_prefixed
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import Keyspace, dialect_of
from infercache.protocol.kserve.key import derive_key
from infercache.protocol.kserve.request import InferRequest, tensors_in
from infercache.protocol.kserve.rows import TensorBatch
from infercache.protocol.outcome import Reason
from infercache.protocol.request import UnsplittableError
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.upstream.identity import shares_a_store
from infercache_backends.entry import Entry
from infercache_backends.tiers.stack import Found

Checks = dict[str, asyncio.Task[bool | None]]
"""By API, whether the upstream agreed with an old entry; None if it did not say."""


class OldKeys:
    """Looks for a query's answers under their old keys, and checks them against the upstream."""

    def __init__(
        self, models: ModelTable, background: Background, clock: Callable[[], float]
    ) -> None:
        self._models = models
        self._background = background
        self._clock = clock
        self._started = clock()
        self._checks: WeakKeyDictionary[Lifetime, Checks] = WeakKeyDictionary()

    def may_hold(self, query: Query) -> bool:
        """Whether it is worth looking under the query's old keys."""
        model = query.model
        return (
            predates_key_format(query.version.generation)
            and bool(self._models.key_schemes[model.catalog.replicas.name].old_hash_name)
            and self._clock() - self._started < model.policy.lifetime + model.policy.grace
        )

    def keys_of(self, query: Query) -> list[bytes]:
        """Lists the old key for each of the query's keys, whether or not those are believed."""
        if not predates_key_format(query.version.generation):
            return []
        space, headers = self._keyspace(query), query.call.keyed
        if not query.api.has_tensors:
            requests, headers = _posts().old_requests(query)
            keys = [derive_key(space, headers, request) for request in requests]
        elif query.batch is None:
            keys = [_old_key(space, headers, tensors_in(query.request))]
        elif isinstance(batch := query.batch, TensorBatch) and not batch.request.tensors:
            keys = [_old_key(space, headers, batch.row(index)) for index in range(batch.size)]
        else:
            keys = query.batch.keys(space, headers)
        tenant_header = (self._models.settings.tenant_header or "").encode()
        bans = query.model.policy.bans
        return under_old_bans(keys, bans, tenant_header, space.hash_bytes, headers)

    async def find(self, query: Query, keys: list[bytes], search: Search) -> list[Found]:
        """Returns the old entries for these keys of the query, rewritten under today's keys."""
        wanted = set(keys)
        pairs = zip(self.keys_of(query), query.keys, strict=False)
        new_keys = {old: new for old, new in pairs if new in wanted}
        return [
            Found(replace(today, key=new_keys[entry.key]), tier)
            for entry, tier in await search(list(new_keys))
            if (today := self._upgraded(query, entry))
        ]

    async def are_believed(self, query: Query, entry: Entry) -> bool:
        """Whether the model's old entries may be served. The first one found is verified."""
        model, settings = query.model, self._models.settings
        if settings.offline or (model.catalog.is_restored and not shares_a_store(settings)):
            return True
        checks, name = self._checks.setdefault(model.lifetime, {}), query.api.name
        if (check := checks.get(name)) is None:
            check = checks[name] = self._background.spawn(
                self._check(query.only([entry.key]), entry)
            )
        agreed = await asyncio.shield(check)
        if agreed is None and checks.get(name) is check:
            del checks[name]
        return bool(agreed) and query.is_current

    async def _check(self, query: Query, entry: Entry) -> bool | None:
        """Whether the upstream still gives an old entry's answer; None if it gives none."""
        limits, query = self._models.settings.limits, _with_a_new_request_id(query)
        try:
            async with asyncio.timeout(limits.fill_time):
                _, reply = await ask(query, is_fill=True)
            reply = await completed(reply, limits.message_size, limits.fill_time)
            answers = await answers_in(query, reply)
        except (TimeoutError, UnsplittableError):
            return None
        if answers.fault not in (None, Reason.UNCACHEABLE):
            return None
        agreed = not answers.fault and await all_agree(query, [entry.body], answers.bodies)
        if agreed and not query.api.has_tensors:
            agreed = not _posts().has_a_callers_id(query, answers.bodies[0])
        if not agreed:
            log.info("answers from before the upgrade are not served", model=query.model.name)
        return agreed

    def _keyspace(self, query: Query) -> Keyspace:
        """Builds the query's format 1 keyspace, with the hash and fingerprint used then."""
        settings, model, space = self._models.settings, query.model, query.version.keyspace
        upstream, facts = model.catalog.replicas.name, model.policy.facts
        scheme = self._models.key_schemes[upstream]
        hash_bytes = HASHES[scheme.old_hash_name or old_hash_name(settings)]
        fingerprint = facts.fingerprint if facts else b""
        if facts and facts.api:
            fingerprint = dict(scheme.old_routes or old_routes(settings, upstream)).get(
                model.name, b""
            )
        return old_keyspace(space, hash_bytes, query.version.generation, fingerprint)

    def _upgraded(self, query: Query, entry: Entry) -> Entry | None:
        """Returns an old entry as it would be stored today; None if today it would not be."""
        if query.api.has_tensors:
            return entry
        upgraded: Entry | None = _posts().upgraded(query, entry, self._models.settings.offline)
        return upgraded


def _old_key(space: Keyspace, headers: KeyedHeaders, request: InferRequest) -> bytes:
    """Makes a request's format 1 digest, in which typed contents were part of the envelope."""
    if request.envelope.is_typed:
        request = InferRequest(b"", request.envelope, b"", [], None)
    return derive_key(space, headers, request)


def _posts() -> ModuleType:
    """Imports `old_formats`, which a gateway with no REST port never loads."""
    return import_module("infercache.apis.old_formats")


def _with_a_new_request_id(query: Query) -> Query:
    """Copies a query, with a random X-Request-Id in place of its caller's.

    Earlier releases stored replies that quote their first caller's id. The reply to the copy shows
    whether this server's replies do.
    """
    call = query.call.copy()
    others = [header for header in call.metadata if header[0] != b"x-request-id"]
    call.metadata = (*others, (b"x-request-id", secrets.token_hex(16).encode()))
    return query.asking(call, query.request, query.keys)


def old_keyspace(
    new: Keyspace, hash_bytes: Hash, generation: bytes, fingerprint: bytes
) -> Keyspace:
    """Makes the format 1 twin of a keyspace. Its keys are whole digests, with no ban applied."""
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
