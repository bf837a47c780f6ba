"""The `infercache-*` headers, in which a reply says what the cache did."""

import contextlib
from functools import lru_cache
from typing import Final

from infercache.protocol.outcome import Outcome, Status
from infercache.protocol.status import Metadata, Reply

_PREFIX: Final = b"infercache-"
_NAMES: Final = (b"status", b"reason", b"tier", b"age", b"via", b"distance", b"rows-hit")
_LABELS: Final = frozenset(_PREFIX + name for name in _NAMES)


def labels_of(reply: Reply) -> Metadata:
    """Returns the trailers that say what the cache did. Only an inference's outcome has any."""
    if not isinstance(reply, Outcome):
        return ()
    via = ",".join(reply.via) if reply.via else ""
    shown = "" if reply.distance is None else f"{reply.distance:.6g}"
    return _labels(reply.status, reply.reason, reply.tier, reply.age, via, shown, reply.rows_hit)


@lru_cache(maxsize=4096)
def _labels(*values: object) -> Metadata:
    """Pairs the values with the labels' names, and leaves out the empty values."""
    return tuple(
        (_PREFIX + name, str(value).encode())
        for name, value in zip(_NAMES, values, strict=True)
        if value not in (None, "")
    )


def is_label(name: bytes) -> bool:
    return name in _LABELS


def without_labels(reply: Reply) -> Reply:
    """Strips the labels from the reply of an upstream that is another gateway.

    If they say that the answer is not exact, returns an Outcome that says so too.
    """
    labels = {name[len(_PREFIX) :]: value for name, value in reply.trailers if name in _LABELS}
    if not labels:
        return reply
    reply.trailers = tuple(header for header in reply.trailers if header[0] not in _LABELS)
    outcome = Outcome.of(reply, Status.MISS)
    outcome.via = tuple(filter(None, labels.get(b"via", b"").decode("latin-1").split(",")))
    if (status := labels.get(b"status", b"").decode("latin-1")) in (Status.STALE, Status.SIMILAR):
        outcome.status = Status(status)
        with contextlib.suppress(KeyError, ValueError):
            outcome.distance = float(labels[b"distance"])
        with contextlib.suppress(KeyError, ValueError):
            outcome.age = int(labels[b"age"])
    return reply if outcome.is_exact() else outcome
