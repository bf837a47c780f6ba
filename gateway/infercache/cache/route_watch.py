"""Looks into a sample of the misses of routes, for causes that a route's settings would remove."""

from time import monotonic, thread_time, time
from typing import Final

from infercache.cache.body_watch import LARGEST_BODY, BodyWatch
from infercache.cache.plan import Query
from infercache.config.routes import Route
from infercache.protocol.http_response import HttpResponse
from infercache.protocol.outcome import Outcome, Reason
from infercache.protocol.terms import forbidding_headers
from infercache.telemetry.counters import Culprit

_SECONDS_PER_SECOND_SPENT: Final = 100
"""Watching takes at most a hundredth of a process's time."""
_BURST_SECONDS: Final = 10.0
"""Time that was not used is saved for this long, so that light traffic is watched in full."""


class RouteWatch:
    """Blames misses on their requests' bodies, and on their responses' headers."""

    def __init__(self) -> None:
        self._bodies = BodyWatch()
        self._paid_until = 0.0

    def note_miss(self, query: Query, outcome: Outcome) -> None:
        """Looks into a call that the upstream answered, if it is a route's and there is time."""
        facts, response = query.model.policy.facts, outcome.http
        if facts is None or facts.route is None or response is None or response.status != 200:
            return
        if (now := monotonic()) < self._paid_until:
            return
        began = thread_time()
        query.model.counts.asked.watched += 1
        if outcome.reason in (Reason.UNCACHEABLE, Reason.SHADOW):
            _note_headers(query, facts.ignored_response_headers, response)
        self._note_body(query, facts.route, response)
        owed = (thread_time() - began) * _SECONDS_PER_SECOND_SPENT
        self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + owed

    def _note_body(self, query: Query, route: Route, response: HttpResponse) -> None:
        if 0 < len(body := query.api.keyed_body(query.request)) <= LARGEST_BODY:
            is_at_hand = response.rest is None and len(response.body) <= LARGEST_BODY
            self._bodies.note_miss(query, route, body, response.body if is_at_hand else None)


def _note_headers(query: Query, ignored: frozenset[bytes], response: HttpResponse) -> None:
    heeded = [each for each in response.headers if each[0].lower() not in ignored]
    if names := forbidding_headers(heeded, query.version.keyspace.header_filter, time()):
        query.model.counts.blame(Culprit.RESPONSE_HEADERS, names, 1)
