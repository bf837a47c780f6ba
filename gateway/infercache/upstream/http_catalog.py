"""The routes of one upstream, and which of its `urls` answer."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from infercache.config.routes import Route
from infercache.config.rules import for_replay, rule_for_route
from infercache.config.settings import Rule, Settings
from infercache.config.units import address_in
from infercache.protocol.digest import length_prefixed
from infercache.protocol.status import Code, Metadata, RpcError, failure
from infercache.transport.http_headers import lines_of
from infercache.upstream.catalog import Catalog, Watcher
from infercache.upstream.facts import ModelFacts
from infercache.upstream.http import HttpClient, NotSentError, OpenResponse
from infercache.upstream.http_replica import HttpReplica
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.record import CatalogRecord
from infercache.upstream.replicas import NewReplica, Replicas
from infercache.upstream.restart_watch import RestartWatch

_PROBE = "/v2/health/live"
"""Any status will do, so it need not be a path that the server has."""
_PROBE_SECONDS = 3.0


def _facts_of(route: Route) -> ModelFacts:
    """Makes the facts of the model that stands for a route."""
    ignored = sorted(name.encode() for name in route.ignore_response_headers)
    # What was stored by ignoring a header must not outlive the setting that allowed it.
    facts = ModelFacts(route.name, frozenset(), "", length_prefixed(*ignored), api=route.api)
    return replace(facts, ignored_response_headers=frozenset(ignored))


class HttpCatalog(Catalog):
    """Tracks which of an upstream's `urls` answer, and notices their restarts.

    An HTTP server cannot be asked what it serves, so its models are the configured routes.
    """

    discovers_models = False

    def __init__(
        self,
        name: str,
        settings: Settings,
        new_replicas: Callable[[list[str], NewReplica], Replicas],
        read_metadata: Callable[[], Metadata],
        watcher: Watcher,
    ) -> None:
        """Makes the catalog of one upstream. Raises ConfigError if a TLS file is unfit."""
        upstream = settings.upstreams[name]
        self._client = client = HttpClient(name, upstream)
        self._urls = urls = {address_in(url): url for url in upstream.urls}
        replicas = new_replicas(
            list(urls), lambda ip, address: HttpReplica(client, urls[address], ip)
        )
        super().__init__(replicas, read_metadata, watcher, upstream.refresh_every)
        self._is_published = False
        self._watches: dict[HttpReplica, RestartWatch] = {}
        self.models = {
            each.name: _facts_of(each) for each in settings.routes if each.upstream == name
        }

    def rule_for(self, settings: Settings, facts: ModelFacts) -> Rule:
        rule = rule_for_route(settings, facts.name, facts.api)
        return for_replay(rule) if settings.offline else rule

    def restore(self, record: CatalogRecord) -> None:
        """Counts the catalog as loaded. Its models stay the routes, whatever was recorded."""
        self.loaded = self.is_restored = True
        self._watcher.catalog_changed()

    @property
    def all(self) -> list[HttpReplica]:
        return cast(list[HttpReplica], self.replicas.all)

    def problems(self) -> dict[str, str]:
        """Says, for each url, why some address of it does not answer; "" if all do."""
        found = {each.url: each.problem for each in sorted(self.all, key=lambda r: r.problem)}
        for address, url in self._urls.items():
            found.setdefault(url, "" if self.replicas.resolved[address] else f"{url}: no such host")
        return found

    async def send(self, request: HttpRequest, affinity: bytes | None) -> OpenResponse:
        """Sends a request to the replica that `Replicas.pick` gives, or else any that connects."""
        first, problems = self.replicas.pick(affinity), []
        for replica in sorted(self.all, key=lambda each: (each is not first, not each.reachable)):
            if affinity is not None:
                self.replicas.place(affinity, replica)
            try:
                return await replica.open(request)
            except NotSentError as error:
                problems.append(str(error))
        problem = f"cannot reach upstreams.{self.replicas.name}.urls ({'; '.join(problems)})"
        raise RpcError(failure(Code.UNAVAILABLE, problem))

    async def close(self) -> None:
        await super().close()
        for watch in self._watches.values():
            watch.close()
        await self._client.close()

    async def _learn(self) -> None:
        """Probes the replicas that are in doubt, and watches the live ones for restarts.

        The others are not probed, as a busy replica may be slow to answer anything.
        """
        doubtful = [r for r in self.all if not r.reachable or (r.unanswered and not r.in_flight)]
        await asyncio.gather(*map(self._probe, doubtful))
        joined = [each for each in doubtful if not (each.problem or each.reachable)]
        for replica in joined:
            replica.reachable, replica.joined_at = True, time.monotonic()
        if not self._is_published:  # whether or not any url answers
            self._is_published = True
            self._watcher.catalog_changed()
        if joined and (self.loaded or len(self.all) > 1):
            self._watcher.replicas_may_differ(self, None)
        if joined:
            self._note_restart()
        await self._watch_for_restarts()
        is_up = any(each.reachable for each in self.all)
        self.loaded, self.is_restored = self.loaded or is_up, self.is_restored and not is_up
        self._note_outage("" if is_up else "; ".join(filter(None, self.problems().values())))

    async def _watch_for_restarts(self) -> None:
        """Watches the live replicas, if any of their answers are cached."""
        watched = [each for each in self.all if each.reachable and self.models]
        for replica in self._watches.keys() - watched:
            self._watches.pop(replica).close()
        await asyncio.gather(*map(self._watch, watched))

    async def _watch(self, replica: HttpReplica) -> None:
        """Polls the connection that is held to a replica, and notes it as down if that fails."""
        if (watch := self._watches.get(replica)) is None:
            connect = partial(self._client.connect, replica.url, replica.address)
            watch = self._watches[replica] = RestartWatch(connect, self._note_restart)
        host = replica.url.partition("://")[2].encode()
        head = lines_of([(b"Host", host), *self.metadata])
        try:
            await watch.poll(b"GET %b HTTP/1.1\r\n%b\r\n" % (_PROBE.encode(), head))
        except OSError as error:
            replica.reachable, replica.problem = False, f"{replica.url}: {error or 'timed out'}"
            self._note_restart()

    async def _probe(self, replica: HttpReplica) -> None:
        """Sends a replica a GET, and notes whether it answers with any status."""
        with contextlib.suppress(NotSentError):  # the replica notes that itself
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    request = HttpRequest("GET", _PROBE, list(self.metadata), unpooled=True)
                    (await replica.open(request)).close()
                replica.problem = ""
            except (RpcError, TimeoutError):
                replica.reachable = False
                replica.problem = f"{replica.url}: it does not answer in HTTP/1.1"
