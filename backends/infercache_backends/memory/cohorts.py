"""Groups the entries by generation, so that setting one flag retires a whole generation."""

from mypy_extensions import i64

from infercache_backends.memory.shares import Share
from infercache_backends.memory.slots import COHORT, NEWER, NONE, OLDER
from infercache_backends.memory.table import Table
from infercache_backends.store import Usage


class Cohort:
    """The entries of one generation of one group, in a linked list through their slots."""

    def __init__(self, number: int, group: str, generation: bytes, share: Share) -> None:
        self.number, self.group, self.generation, self.share = number, group, generation, share
        self.live = True
        self.newest: i64 = NONE
        self.entries = self.used = 0
        self._ranked = self._ranked_bytes = 0

    def count_ranked(self, entries: int, size: int) -> None:
        """Adjusts the count of evictable (unpinned) entries, here and in the cohort's share."""
        self._ranked += entries
        self._ranked_bytes += size
        if self.live:
            self.share.entries += entries
            self.share.used += size

    def retire(self) -> None:
        """Marks the cohort dead, and stops counting its entries against the share's quota."""
        self.count_ranked(-self._ranked, -self._ranked_bytes)
        self.live = False


class Cohorts:
    """All the cohorts of one store. A cohort is forgotten when its last entry is removed."""

    def __init__(self, slots: Table) -> None:
        self._slots = slots
        self._numbered: list[Cohort | None] = []
        self._free_numbers: list[int] = []
        self._live: dict[str, dict[bytes, Cohort]] = {}
        self._dead: list[Cohort] = []

    def of(self, slot: i64) -> Cohort:
        """Returns the cohort of the entry in this slot."""
        cohort = self._numbered[self._slots.get(slot, COHORT)]
        assert cohort is not None
        return cohort

    def any_dead(self) -> i64:
        """Returns the slot of some retired entry, or NONE."""
        return self._dead[0].newest if self._dead else NONE

    def usage(self) -> dict[str, Usage]:
        """Returns the entries and bytes of each group, leaving out retired generations."""
        return {
            group: Usage(
                entries=sum(cohort.entries for cohort in cohorts.values()),
                bytes=sum(cohort.used for cohort in cohorts.values()),
            )
            for group, cohorts in self._live.items()
        }

    def add(self, slot: i64, group: str, generation: bytes, share: Share, weight: int) -> Cohort:
        """Adds a slot to the cohort of its group and generation, and returns that cohort."""
        cohorts = self._live.get(group)
        cohort = None if cohorts is None else cohorts.get(generation)
        if cohort is None:
            cohort = self._create(group, generation, share)
        self._slots.set(slot, COHORT, cohort.number)
        self._link(cohort, cohort.newest, slot)
        self._link(cohort, slot, NONE)
        cohort.entries += 1
        cohort.used += weight
        return cohort

    def remove(self, slot: i64, weight: int) -> None:
        cohort = self.of(slot)
        self._link(cohort, self._slots.get(slot, OLDER), self._slots.get(slot, NEWER))
        cohort.entries -= 1
        cohort.used -= weight
        if not cohort.entries:
            self._forget(cohort)

    def moved(self, slot: i64) -> None:
        """Updates the cohort's list after an entry has moved to this slot."""
        cohort = self.of(slot)
        self._link(cohort, self._slots.get(slot, OLDER), slot)
        self._link(cohort, slot, self._slots.get(slot, NEWER))

    def retire(self, group: str, live_generation: bytes | None) -> None:
        """Retires all of the group's cohorts but that of `live_generation`."""
        for generation, cohort in self._live.pop(group, {}).items():
            if generation == live_generation:
                self._live[group] = {generation: cohort}
            else:
                cohort.retire()
                self._dead.append(cohort)

    def _link(self, cohort: Cohort, older: i64, newer: i64) -> None:
        """Makes two slots neighbours in the cohort's list. Either may be NONE."""
        if older != NONE:
            self._slots.set(older, NEWER, newer)
        if newer == NONE:
            cohort.newest = older
        else:
            self._slots.set(newer, OLDER, older)

    def _create(self, group: str, generation: bytes, share: Share) -> Cohort:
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
