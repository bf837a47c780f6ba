"""Places one model's requests on replicas by prefix, and works out which refreshes are due."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from infercache.config.prefixes import Prefixes, Prompt
from infercache.telemetry.counters import Usage
from infercache.upstream.facts import ModelFacts
from infercache.upstream.prefixes.kept import Framed, KeptPrefixes, Prefix
from infercache.upstream.prefixes.router import PrefixRouter, marks_of
from infercache.upstream.prefixes.warmth import Warmth
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement, Replicas, chosen_by


class Steering:
    """Combines one model's kept prefixes, its router and what each replica has seen."""

    def __init__(
        self, replicas: Replicas, facts: ModelFacts, settings: Prefixes, keep_first: bool
    ) -> None:
        self.replicas = replicas
        self.kept = KeptPrefixes(settings, keep_first)
        self.requests: Counter[str] = Counter()
        self.refreshes: Counter[str] = Counter()
        self._router = PrefixRouter()
        self._warmth: dict[Replica, Warmth] = {}
        self.configure(facts, settings, keep_first)

    def configure(self, facts: ModelFacts, settings: Prefixes, keep_first: bool) -> None:
        self.facts, self.settings = facts, settings
        self.kept.configure(settings, keep_first)
        self._router.max_load = settings.max_load

    def steer(
        self, prompt: Prompt | None, on_placed: Callable[[], None]
    ) -> tuple[int, Placement | None]:
        """Returns how many of the prompt's tokens the engine should retain, and its placement.

        `on_placed` is called once a replica has been chosen.
        """
        if prompt is None:
            self.requests["no-prompt"] += 1
            return 0, None
        kept, marks = self.kept.note(prompt), marks_of(prompt.whole or prompt.data)
        self.requests["kept" if kept else "other"] += 1
        frame = prompt.frame
        used = [Framed(prefix, frame) for prefix in kept if frame in self._frames_of(prefix)]

        def choose(usable: Sequence[Replica]) -> Replica:
            self._follow_replicas()
            return chosen_by(self._router, marks, usable)

        def note(replica: Replica) -> None:
            self._follow_replicas()
            if warmth := self._warmth.get(replica):
                self._router.note(replica.address, marks, [each.address for each in self._warmth])
                warmth.note_request(prompt, used)
                on_placed()

        def on_answer(usage: Usage | None) -> None:
            for prefix in kept:
                prefix.note_answer(frame, usage)

        pinned = [p.prompt.tokens for p in kept if p.source != "learned" and not prompt.is_text]
        retained = max(pinned) if pinned and self.settings.retention_hints else 0
        return retained, Placement(choose if self.settings.affinity else None, note, on_answer)

    def due(self) -> list[tuple[Replica, Framed]]:
        """Returns the refreshes to send, most urgent first.

        A new replica gets every kept prefix. Later it gets those that it serves, and those that no
        replica serves.
        """
        self._follow_replicas()
        kept = [Framed(each, frame) for each in self.kept.all for frame in self._frames_of(each)]
        risks = {}
        served = {prefix for warmth in self._warmth.values() for prefix in warmth.serves}
        for replica, warmth in self._warmth.items():
            warmth.keep_only(kept)
            for prefix in kept:
                if prefix not in warmth.seen_at:
                    risks[replica, prefix] = math.inf
                elif prefix in warmth.serves or prefix not in served:
                    risks[replica, prefix] = warmth.eviction_risk(prefix, self.settings)
        due = (pair for pair, eviction_risk in risks.items() if eviction_risk >= 1)
        return sorted(due, key=risks.__getitem__, reverse=True)

    def note_refresh(self, replica: Replica, prefix: Framed, *, failed: bool = False) -> None:
        """Records that a refresh was sent or, with `failed`, that it must be sent again."""
        if warmth := self._warmth.get(replica):
            warmth.note_seen(prefix)
            if failed:
                del warmth.seen_at[prefix]

    def _frames_of(self, prefix: Prefix) -> Collection[bytes]:
        """Returns the frames in which a prefix is refreshed.

        On a route they are only those in which callers have sent it, so that no prompt reaches
        the cache of a salt that has not had it.
        """
        return (b"",) if self.settings.input and not self.facts.api else prefix.frames

    def start_cold(self) -> None:
        """Forgets what every replica has seen, because a reload has emptied the engine's cache."""
        for replica in self._warmth:
            self._router.forget(replica.address)
        self._warmth.clear()

    def _follow_replicas(self) -> None:
        """Forgets a replica that left, or that came back and so may have restarted."""
        present = {replica for replica in self.replicas.all if replica.reachable}
        for replica, warmth in list(self._warmth.items()):
            if replica not in present or warmth.joined_at != replica.joined_at:
                self._router.forget(replica.address)
                del self._warmth[replica]
        for replica in present - self._warmth.keys():
            self._warmth[replica] = Warmth(replica.joined_at)
