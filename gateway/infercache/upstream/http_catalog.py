"""The routes of one upstream, and which of its `urls` answer."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import cast

from infercache.config.routes import Route
from infercache.config.rules import for_replay, rule_for_route
from infercache.config.settings import Rule, Settings
from infercache.config.units import address_in
from infercache.protocol.digest import length_prefixed
from infercache.protocol.status import Code, Metadata, RpcError, failure
from infercache.upstream.base_url import BaseUrl
from infercache.upstream.catalog import Catalog, Watcher
from infercache.upstream.facts import ModelFacts
from infercache.upstream.http_connection import OpenResponse
from infercache.upstream.http_dialer import HttpDialer, NotSentError
from infercache.upstream.http_health import PATIENCE_SECONDS, HealthCheck
from infercache.upstream.http_replica import HttpReplica
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.record import CatalogRecord
from infercache.upstream.replica import Fault
from infercache.upstream.replicas import NewReplica, Replicas

_EJECTED_SECONDS = 10.0
"""How long a replica that fails real calls stays out before it is given another."""


def _facts_of(route: Route) -> ModelFacts:
    """Makes the facts of the model that stands for a route."""
    ignored = sorted(name.encode() for name in route.ignore_response_headers)
    # What was stored by ignoring a header must not outlive the setting that allowed it.
    facts = ModelFacts(route.name, frozenset(), "", length_prefixed(*ignored), api=route.api)
    return replace(facts, ignored_response_headers=frozenset(ignored), route=route)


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
        self._dialer = HttpDialer(name, upstream)
        self._urls = urls = {address_in(url): BaseUrl(url, upstream.host) for url in upstream.urls}
        replicas = new_replicas(list(urls), self._new_replica)
        replicas.see_callers_host = any(url.takes_callers_host for url in urls.values())
        super().__init__(replicas, read_metadata, watcher, upstream.refresh_every)
        self._is_published = False
        self._health_path = upstream.health_path
        self._checks: dict[HttpReplica, HealthCheck] = {}
        self.declare(settings.routes)

    def declare(self, routes: Iterable[Route]) -> None:
        """Makes the catalog's models those of these routes that go to its upstream."""
        name = self.replicas.name
        self.models = {each.name: _facts_of(each) for each in routes if each.upstream == name}

    def rule_for(self, settings: Settings, facts: ModelFacts) -> Rule:
        assert facts.route is not None
        rule = rule_for_route(settings, facts.route)
        return for_replay(rule) if settings.offline else rule

    def restore(self, record: CatalogRecord) -> None:
        """Counts the catalog as loaded. Its models stay the routes, whatever was recorded."""
        self.loaded = self.is_restored = True
        self._watcher.catalog_changed()

    @property
    def all(self) -> list[HttpReplica]:
        return cast(list[HttpReplica], self.replicas.all)

    def problems(self) -> dict[str, str]:
        """Says, for each url, why some address of it is out; "" if none is."""
        found = {each.url.text: each.problem for each in sorted(self.all, key=lambda r: r.problem)}
        for address, url in self._urls.items():
            is_known = self.replicas.resolved[address]
            found.setdefault(url.text, "" if is_known else f"{url.text}: no such host")
        return found

    async def send(self, request: HttpRequest, affinity: bytes | None) -> OpenResponse:
        """Sends a request to the replica that `Replicas.pick` gives, or else any that connects."""
        replica, tried = cast(HttpReplica, self.replicas.pick(affinity)), []
        while True:
            try:
                return await replica.open(request)
            except NotSentError:
                tried.append(replica)
            if not (others := [each for each in self.all if each not in tried]):
                break
            replica = cast(HttpReplica, self.replicas.pick_among(others))
            if affinity is not None:
                self.replicas.place(affinity, replica)
        problems = "; ".join(each.problem for each in tried)
        problem = f"cannot reach upstreams.{self.replicas.name}.urls ({problems})"
        raise RpcError(failure(Code.UNAVAILABLE, problem))

    async def close(self) -> None:
        await super().close()
        for check in self._checks.values():
            check.close()

    def _new_replica(self, ip: str, address: str) -> HttpReplica:
        return HttpReplica(self._dialer, self._urls[address], ip, lambda: self.all)

    def _adopt_dialing(self, successor: Catalog) -> NewReplica:
        assert isinstance(successor, HttpCatalog)
        self._dialer, self._urls = successor._dialer, successor._urls
        self.replicas.see_callers_host = successor.replicas.see_callers_host
        return self._new_replica

    async def _learn(self) -> None:
        """Probes every replica, and takes out or admits each as soon as its probe has ended."""
        for replica in self._checks.keys() - self.all:
            self._checks.pop(replica).close()
        joined = any(await asyncio.gather(*map(self._look_at, self.all)))
        if not self._is_published:  # whether or not any url answers
            self._is_published = True
            self._watcher.catalog_changed()
        if joined and (self.loaded or len(self.all) > 1):
            self._watcher.replicas_may_differ(self, None)
        is_up = self.replicas.is_up
        self.loaded, self.is_restored = self.loaded or is_up, self.is_restored and not is_up
        self._note_outage("" if is_up else "; ".join(filter(None, self.problems().values())))

    async def _look_at(self, replica: HttpReplica) -> bool:
        """Acts on one replica's probe. Returns whether it has joined, maybe as a new process."""
        if (check := self._checks.get(replica)) is None:
            on_restart = partial(self._connection_closed, replica)
            check = self._checks[replica] = HealthCheck(replica, self._health_path, on_restart)
        fault, problem = await check.look(self.metadata)
        if fault is Fault.SILENT:
            if not (replica.problem or self._may_be_only_busy(replica)):
                replica.take_out(fault, problem)
        elif fault is not None:
            if replica.reachable:
                self._note_restart()
            replica.take_out(fault, problem)
        elif not (replica.reachable or self._stays_ejected(replica)):
            is_new = not replica.joined_at or replica.fault not in (Fault.SILENT, Fault.FAILING)
            replica.admit()
            if is_new:
                replica.failures = replica.turns_to_skip = replica.unanswered = 0
                self._note_restart()
            return is_new
        return False

    def _may_be_only_busy(self, replica: HttpReplica) -> bool:
        """Whether a replica that has missed a probe should keep its place regardless."""
        quiet_for = time.monotonic() - max(replica.answered_at, replica.joined_at)
        if not replica.reachable or quiet_for < PATIENCE_SECONDS:
            return replica.reachable
        has_calls = replica.in_flight + replica.in_flight_elsewhere > 0
        return has_calls and not self._has_a_stand_in(replica)

    def _stays_ejected(self, replica: HttpReplica) -> bool:
        is_recent = time.monotonic() - replica.out_since < _EJECTED_SECONDS
        return replica.fault is Fault.FAILING and is_recent and self._has_a_stand_in(replica)

    def _has_a_stand_in(self, replica: HttpReplica) -> bool:
        return any(each.reachable and each is not replica for each in self.all)

    def _connection_closed(self, replica: HttpReplica) -> None:
        """Keeps calls off a replica that may be restarting, until it has been probed again."""
        self._note_restart()
        if replica.reachable and self._has_a_stand_in(replica):
            replica.take_out(Fault.UNREACHABLE, f"{replica.url.text}: it closed its connection")
            self._background.spawn(self.refresh())
