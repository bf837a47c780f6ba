"""Moves a worker's counts to its supervisor, so that no total falls when a worker ends."""

from dataclasses import asdict, fields
from typing import Any, NamedTuple

from infercache.telemetry.counters import Blame, Counters, Label, ModelCounts

_Numbers = dict[str, float]
_LEVELS = ("threshold",)
"""The fields that are not counts."""


class Transfer(NamedTuple):
    """What was counted of one model since the last transfer."""

    calls: dict[Label, tuple[list[int], float]]
    """The histogram of the calls' durations, which also gives their number."""
    versions: dict[str, _Numbers]
    rows: tuple[int, int]
    similar: _Numbers
    shadow: _Numbers
    asked: _Numbers
    blamed: dict[Blame, int]
    reuse: dict[str, _Numbers]


def take(counters: Counters) -> dict[str, Transfer]:
    """Returns the counts of the models that have any, and resets those counts to zero."""
    return {name: _take(counts) for name, counts in counters.models.items() if _has_any(counts)}


def copy_lookups(counters: Counters) -> dict[str, Transfer]:
    """Returns the lookup counts of each model's versions, and resets nothing."""
    return {
        name: Transfer(
            {}, {v: asdict(each) for v, each in counts.versions.items()}, (0, 0), {}, {}, {}, {}, {}
        )
        for name, counts in counters.models.items()
    }


def absorb(counters: Counters, transfers: dict[str, Transfer]) -> None:
    """Adds transferred counts to this process's counters."""
    for name, transfer in transfers.items():
        counts = counters.model(name)
        for label, (buckets, seconds) in transfer.calls.items():
            counts.calls[label] += sum(buckets)
            counts.durations[label].absorb(buckets, seconds)
        for version, numbers in transfer.versions.items():
            _add(counts.version(version), numbers)
        counts.rows += transfer.rows[0]
        counts.rows_hit += transfer.rows[1]
        _add(counts.similar, transfer.similar)
        _add(counts.shadow, transfer.shadow)
        _add(counts.asked, transfer.asked)
        for (culprit, names), misses in transfer.blamed.items():
            counts.blame(culprit, names, misses)
        for address, numbers in transfer.reuse.items():
            _add(counts.reuse_on(address), numbers)


def _has_any(counts: ModelCounts) -> bool:
    similar = counts.similar
    if counts.calls or counts.reuse or counts.shadow.lookups or similar.lookups or similar.unusable:
        return True
    return any(each.hits or each.misses for each in counts.versions.values())


def _take(counts: ModelCounts) -> Transfer:
    """Returns one model's counts, and resets them to zero."""
    calls = {}
    for label, counted in counts.calls.items():
        counts.durations[label].catch_up(counted)
        calls[label] = counts.durations[label].take()
    counts.calls.clear()
    rows, counts.rows, counts.rows_hit = (counts.rows, counts.rows_hit), 0, 0
    versions = {name: _take_numbers(each) for name, each in counts.versions.items()}
    similar, shadow = _take_numbers(counts.similar), _take_numbers(counts.shadow)
    blamed = dict(counts.blamed)
    counts.blamed.clear()
    reuse = {address: asdict(each) for address, each in counts.reuse.items()}
    counts.reuse.clear()
    return Transfer(
        calls, versions, rows, similar, shadow, _take_numbers(counts.asked), blamed, reuse
    )


def _take_numbers(counts: Any) -> _Numbers:
    """Returns a dataclass's fields, and resets those that are counts to zero."""
    numbers = {each.name: getattr(counts, each.name) for each in fields(counts)}
    for name, number in numbers.items():
        if name not in _LEVELS:
            setattr(counts, name, number * 0)
    return numbers


def _add(counts: object, numbers: _Numbers) -> None:
    """Adds transferred numbers to a dataclass's counts, and overwrites its levels."""
    if any(number for name, number in numbers.items() if name not in _LEVELS):
        for name, number in numbers.items():
            setattr(counts, name, number if name in _LEVELS else getattr(counts, name) + number)
