"""Groups the entries by generation, so that a whole generation can die by one flag."""

from mypy_extensions import i64

from infercache_backends.memory.rows import COHORT, NEWER, NONE, OLDER
from infercache_backends.memory.shares import Share
from infercache_backends.memory.table import Table
from infercache_backends.store import Usage


class Cohort:
    """The entries of one generation of one group, in a list that runs through their rows."""

    def __init__(self, number: int, group: str, generation: bytes, share: Share) -> None:
        self.number, self.group, self.generation, self.share = number, group, generation, share
        self.live = True
        self.newest: i64 = NONE
        self.entries = self.used = 0
        self._ranked = self._ranked_bytes = 0

    def count_ranked(self, entries: int, size: int) -> None:
        """Counts entries that are not pinned, which are those that its share answers for."""
        self._ranked += entries
        self._ranked_bytes += size
        if self.live:
            self.share.entries += entries
            self.share.used += size

    def retire(self) -> None:
        self.count_ranked(-self._ranked, -self._ranked_bytes)
        self.live = False


class Cohorts:
    """A cohort is forgotten with its last entry, so these never outgrow the store."""

    def __init__(self, rows: Table) -> None:
        self._rows = rows
        self._numbered: list[Cohort | None] = []
        self._free_numbers: list[int] = []
        self._live: dict[str, dict[bytes, Cohort]] = {}
        self._dead: list[Cohort] = []

    def of(self, slot: i64) -> Cohort:
        cohort = self._numbered[self._rows.get(slot, COHORT)]
        assert cohort is not None
        return cohort

    def any_dead(self) -> i64:
        """The slot of a retired entry, or NONE."""
        return self._dead[0].newest if self._dead else NONE

    def usage(self) -> dict[str, Usage]:
        return {
            group: Usage(
                entries=sum(cohort.entries for cohort in cohorts.values()),
                bytes=sum(cohort.used for cohort in cohorts.values()),
            )
            for group, cohorts in self._live.items()
        }

    def add(self, slot: i64, group: str, generation: bytes, share: Share, weight: int) -> Cohort:
        cohorts = self._live.get(group)
        cohort = None if cohorts is None else cohorts.get(generation)
        if cohort is None:
            cohort = self._found(group, generation, share)
        self._rows.set(slot, COHORT, cohort.number)
        self._join(cohort, cohort.newest, slot)
        self._join(cohort, slot, NONE)
        cohort.entries += 1
        cohort.used += weight
        return cohort

    def remove(self, slot: i64, weight: int) -> None:
        cohort = self.of(slot)
        self._join(cohort, self._rows.get(slot, OLDER), self._rows.get(slot, NEWER))
        cohort.entries -= 1
        cohort.used -= weight
        if not cohort.entries:
            self._forget(cohort)

    def moved(self, slot: i64) -> None:
        cohort = self.of(slot)
        self._join(cohort, self._rows.get(slot, OLDER), slot)
        self._join(cohort, slot, self._rows.get(slot, NEWER))

    def retire(self, group: str, live_generation: bytes | None) -> None:
        for generation, cohort in self._live.pop(group, {}).items():
            if generation == live_generation:
                self._live[group] = {generation: cohort}
            else:
                cohort.retire()
                self._dead.append(cohort)

    def _join(self, cohort: Cohort, older: i64, newer: i64) -> None:
        if older != NONE:
            self._rows.set(older, NEWER, newer)
        if newer == NONE:
            cohort.newest = older
        else:
            self._rows.set(newer, OLDER, older)

    def _found(self, group: str, generation: bytes, share: Share) -> Cohort:
        if not self._free_numbers:
            self._free_numbers.append(len(self._numbered))
            self._numbered.append(None)
        cohort = Cohort(self._free_numbers.pop(), group, generation, share)
        self._numbered[cohort.number] = cohort
        self._live.setdefault(group, {})[generation] = cohort
        return cohort

    def _forget(self, cohort: Cohort) -> None:
        self._numbered[cohort.number] = None
        self._free_numbers.append(cohort.number)
        if not cohort.live:
            self._dead.remove(cohort)
            return
        del self._live[cohort.group][cohort.generation]
        if not self._live[cohort.group]:
            del self._live[cohort.group]
