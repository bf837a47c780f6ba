"""Replays a trace through scaled-down copies of the real memory store.

It takes seconds, so it runs in a process of its own: a pickled Job in, and its Findings out.
"""

import os
import pickle
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import inf
from typing import NamedTuple

from infercache.telemetry.trace import ROW_BIT, Lookups
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.store import Quota

_SMALLEST = 1 << 20
_LONGEST_TTL_BITS = 17
_KEY_BYTES = 16
_MOST_JITTER = 0.05

Misses = Counter[int]
"""Counts of sampled lookups by kind: the model's number, with ROW_BIT set for a row's lookup."""


class ModelSettings(NamedTuple):
    """What a simulation needs to know of one model."""

    ttl: float
    cost: float
    quota: Quota


class Job(NamedTuple):
    """The input of a simulation: the sampled lookups, and the cache's present settings."""

    pieces: list[Lookups]
    share: float
    """The share of all keys that were sampled."""
    size: int
    max_entry_share: float
    models: dict[int, ModelSettings]


class Findings(NamedTuple):
    """The output of a simulation: the misses under each setting that was tried."""

    by_size: dict[int, Misses]
    by_ttl: dict[float, Misses]
    ceiling: Misses
    """The misses with unlimited room and no expiry."""
    by_rows: Misses
    sampled: Misses
    """All the sampled lookups, whether they hit or missed."""
    seconds: float
    mean_size: float


class _Lookup(NamedTuple):
    """One sampled lookup, decoded from the trace."""

    when: float
    key: bytes
    kind: int
    size: int
    jitter: float


def simulate(job: Job) -> Findings:
    """Replays the job's lookups under a range of sizes and TTLs, and by rows."""
    lookups = sorted(_lookups_of(job), key=lambda each: each.when)  # workers report in turn
    whole = [each for each in lookups if not each.kind & ROW_BIT]
    span = lookups[-1].when - lookups[0].when if lookups else 0.0
    ceiling = _misses(job, whole, sys.maxsize, inf)[0]

    by_size: dict[int, Misses] = {}
    misses, has_evicted = Misses(), True
    for size in (_SMALLEST << bits for bits in count()):
        if has_evicted:  # or a larger one would do no better
            misses, has_evicted = _misses(job, whole, size)
        by_size[size] = misses
        if size >= 8 * job.size and not has_evicted:
            break

    usual = Counter(each.ttl for each in job.models.values() if each.ttl < inf).most_common(2)
    ttls = {float(1 << bits) for bits in range(_LONGEST_TTL_BITS + 1)}
    ttls |= {ttl * 2.0**bits for ttl, _ in usual for bits in range(-3, 4)}
    unexpired = _misses(job, whole, job.size, inf)[0]
    by_ttl = {
        ttl: unexpired if ttl * (1 - _MOST_JITTER) > span else _misses(job, whole, job.size, ttl)[0]
        for ttl in sorted(ttls)
    }

    batched = {each.kind ^ ROW_BIT for each in lookups if each.kind & ROW_BIT}
    in_rows = [each for each in lookups if each.kind not in batched] if batched else []
    mean_size = sum(each.size for each in whole) / max(1, len(whole))
    sampled = Counter(each.kind for each in lookups)
    by_rows = _misses(job, in_rows, job.size)[0]
    return Findings(by_size, by_ttl, ceiling, by_rows, sampled, span, mean_size)


def _lookups_of(job: Job) -> Iterator[_Lookup]:
    """Yields the lookups of the job's models. It empties `job.pieces`, to save memory."""
    keys: dict[int, bytes] = {}
    while job.pieces:
        for mark, size, when in zip(*job.pieces.pop(0), strict=True):
            kind, jitter = mark % (2 * ROW_BIT), 1 - _MOST_JITTER * (mark >> 16 & 255) / 255
            if kind % ROW_BIT in job.models:
                yield _Lookup(
                    when, keys.setdefault(mark, mark.to_bytes(_KEY_BYTES)), kind, size, jitter
                )


def _misses(job: Job, lookups: list[_Lookup], size: int, ttl: float = 0.0) -> tuple[Misses, bool]:
    """Replays lookups through a store that stands for a cache of `size` bytes.

    Returns the misses, and whether the store was ever short of room. With no `ttl`, each model has
    its own.
    """
    store, misses = MemoryStore(max(1, int(size * job.share)), 1.0), Misses()
    for number, model in job.models.items() if size < sys.maxsize else ():
        quota, share = model.quota, job.share
        scaled = replace(quota, max_size=quota.max_size * share, reserve=int(quota.reserve * share))
        store.set_quota(str(number), replace(scaled, max_entries=quota.max_entries * share))
    largest, was_short = size * job.max_entry_share, False
    for when, key, kind, length, jitter in lookups:
        if store.get(key, when) is not None:
            continue
        misses[kind] += 1
        was_short = was_short or length > largest or store.used + 2 * length > store.capacity / 1.01
        if 0 < length <= largest:
            model = job.models[kind % ROW_BIT]
            until, group = when + (ttl or model.ttl) * jitter, str(kind % ROW_BIT)
            # Bytes that are `attached` count against the budget, and take no memory.
            store.put(Entry(key, group, b"", b"", when, until, until, model.cost, length), when)
    return misses, was_short


def main() -> None:
    """Reads a pickled Job from standard input, and writes its Findings to standard output."""
    os.nice(5)  # at 19, a busy machine would starve it past the command's timeout
    pickle.dump(tuple(simulate(pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
