"""Changes a running gateway to new settings: its rules, pins, routes and upstreams.

A reload has three steps, so that it either changes everything at once or changes nothing.

1. `reload` checks the settings, reads their files, and builds catalogs for the changed upstreams.
   Only this step can fail.
2. If there are such catalogs, `_meet_and_switch` resolves and probes their servers. Calls are still
   served under the old settings, so none is sent to an upstream that has no replica yet.
3. `_switch` puts the new settings in force with no `await`, so no call sees half of them. The
   workers get them in one message, with the state that follows from them.
"""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial

from infercache.app.local_control import LocalControlPlane
from infercache.app.upstreams import Side, Successor
from infercache.capacity.pinned_request import Pin
from infercache.capacity.pinning import Pins
from infercache.coherence.invalidation import Cause
from infercache.config.settings import Settings, UpstreamSettings
from infercache.models.trust import Event
from infercache.services.described_calls import configured_pins, read_packed
from infercache.services.validation import needing_a_restart, reloaded
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.upstream.identity import key_scheme


@dataclass
class _Reload:
    """Settings that have passed their checks, with all that was read or built for them."""

    settings: Settings
    pins: list[Pin]
    successors: dict[Side, Successor]
    left_for_a_restart: list[str]
    is_in_force: bool = False


@dataclass
class Reloads:
    """Carries out the reloads of one gateway. A later reload replaces one that is under way."""

    _control: LocalControlPlane
    _pins: Pins
    _preparing: asyncio.Lock
    """Held while an upstream's stored answers are prepared, which a switch must not interrupt."""
    _start_polling: Callable[[str], Coroutine[None, None, None]]
    """Polls an upstream now, and from then on as often as its settings say."""
    background: Background = field(default_factory=Background)
    _meeting: asyncio.Task[None] | None = None

    def reload(self, wanted: Settings) -> None:
        """Begins to adopt these settings, or raises ConfigError and changes nothing."""
        settings = reloaded(self._control.models, wanted)
        pins, successors = configured_pins(settings), self._control.upstreams.successors(settings)
        reload = _Reload(settings, pins, successors, needing_a_restart(settings, wanted))
        self._control.runtime.reload_status.note_success(reload.left_for_a_restart)
        if self._meeting:
            self._meeting.cancel()
        if settings.upstreams == self._control.models.settings.upstreams:
            self._switch(reload)
        else:
            self._meeting = self.background.spawn(self._meet_and_switch(reload))

    async def _meet_and_switch(self, reload: _Reload) -> None:
        """Finds the replicas of the changed upstreams, and then puts the settings in force."""
        successors = reload.successors.values()
        try:
            await asyncio.gather(
                *(
                    each.catalog.replicas.resolve() if each.running else each.catalog.refresh()
                    for each in successors
                )
            )
            async with contextlib.AsyncExitStack() as held:
                await held.enter_async_context(self._preparing)
                for each in successors:
                    if each.running:
                        await held.enter_async_context(each.running.refreshing)
                self._switch(reload)
        finally:
            for each in successors if not reload.is_in_force else ():
                self._control.upstreams.discard(each.catalog)

    def _switch(self, reload: _Reload) -> None:
        """Puts new settings in force, and retires or doubts the answers that they bear on."""
        control, models = self._control, self._control.models
        old, new = models.settings, reload.settings
        changed = [name for name, each in new.upstreams.items() if each != old.upstreams.get(name)]
        first_catalogs = {name: models.catalogs_of(name)[:1] for name in [*old.upstreams, *changed]}
        control.upstreams.adopt(new, reload.successors)
        reload.is_in_force = True
        for name, first in first_catalogs.items():
            if first != models.catalogs_of(name)[:1]:
                self._treat_as_new(name)
        new_keys = self._update_key_schemes(old, new)
        control.invalidation.rebuild_models(new)
        for name in changed:
            if name in old.upstreams:
                self._judge_answers(name, old.upstreams[name], has_new_keys=name in new_keys)
            self.background.spawn(self._start_polling(name))
        if new.routes != old.routes:
            self._pins.read_again(partial(read_packed, new.routes))
        self._pins.set_configured(reload.pins)
        control.followers.note_any_change()
        log.info(
            "rules reloaded",
            rules=len(new.models),
            routes=len(new.routes),
            upstreams=len(new.upstreams),
        )
        if reload.left_for_a_restart:
            log.warning("some changes need a restart", settings=reload.left_for_a_restart)

    def _treat_as_new(self, upstream: str) -> None:
        """Forgets an upstream that is gone or has all new replicas, and awaits it as at a start."""
        control, health = self._control, self._control.runtime.health
        if control.persistence:
            control.persistence.forget(upstream)
        health.awaited = [name for name in health.awaited if name != upstream]
        if upstream in control.models.catalogs:
            health.awaited.append(upstream)

    def _update_key_schemes(self, old: Settings, new: Settings) -> set[str]:
        """Gives each upstream the keys that a restart would. Returns those whose keys change."""
        schemes, new_keys = self._control.models.key_schemes, set()
        for name, upstream in new.upstreams.items():
            before = old.upstreams.get(name)
            if before and _servers_of(before) == _servers_of(upstream):
                continue  # its scheme may read a release's keys too
            scheme = key_scheme(new, name)
            if before and scheme.identity != schemes[name].identity:
                new_keys.add(name)
                log.warning(
                    "upstream has a new identity, so its stored answers miss",
                    upstream=name,
                    hint=f"a fixed upstreams.{name}.identity keeps them when the replicas change",
                )
            schemes[name] = scheme
        return new_keys

    def _judge_answers(self, upstream: str, old: UpstreamSettings, *, has_new_keys: bool) -> None:
        """Retires or doubts the answers of an upstream whose servers may have changed."""
        table, invalidation = self._control.models, self._control.invalidation
        new = table.settings.upstreams[upstream]
        if _servers_of(old) == _servers_of(new):
            return
        models = [each for each in table.known.values() if each.catalog.replicas.name == upstream]
        sides = [({*old.addresses}, {*new.addresses}), ({*old.urls}, {*new.urls})]
        has_lost_one = any(before - after for before, after in sides) or old.tls != new.tls
        is_replaced = (old.host, old.identity) != (new.host, new.identity) or any(
            before and before.isdisjoint(after) for before, after in sides
        )
        names = {each.name for each in models}
        affected = [each for each in table.known.values() if each.is_or_holds(names)]
        # New keys put the upstream's own answers out of reach, but not those of models elsewhere
        # that depend on it. Retiring the former would needlessly purge the other gateways too.
        reachable = [each for each in affected if not (has_new_keys and each.name in names)]
        if is_replaced:
            # A suspension that other servers caused ends as well.
            retired = reachable + [each for each in models if each.trust.suspension]
        else:
            # Only verification could show that the servers which are left give the same answers.
            unverified = [each for each in reachable if not each.policy.is_verified]
            retired = unverified if has_lost_one else []
        for model in models if has_new_keys else ():  # what the new keys find is checked first
            model.trust.note(Event.ADOPTED, self._control.runtime.clock())
        invalidation.doubt(affected)
        invalidation.rotate([model.name for model in retired], Cause.SETTINGS)
        for catalog in table.catalogs_of(upstream):
            invalidation.verify_soon(catalog, None)


def _servers_of(upstream: UpstreamSettings) -> object:
    """Returns those of an upstream's settings that say which servers answer for it."""
    return {*upstream.addresses}, {*upstream.urls}, upstream.host, upstream.identity, upstream.tls
