"""Finds a replica that passes its health check but fails real calls, as Envoy's outlier detection.

A failure may be the request's fault, and callers cannot be told apart. So a replica that fails sits
out more turns each time, which sends the same traffic to the others. Bad requests then fail there
too, and nobody is blamed. A replica is ejected only if it goes on failing while another does not.
"""

from collections.abc import Sequence
from typing import Final

from infercache.upstream.replica import Fault, Replica

FAILING_STATUSES: Final = (500, 502, 503, 504)
_FAILURES_TO_EJECT: Final = 8
_SUCCESSES_ELSEWHERE: Final = 32
"""With these, requests that are bad at random eject a replica under once in 10**8 calls."""


def note_success(replica: Replica) -> None:
    replica.failures = replica.turns_to_skip = 0
    replica.successes += 1


def note_failure(replica: Replica, replicas: Sequence[Replica]) -> None:
    """Has a replica that failed a call sit out, and ejects it if the fault must be its own."""
    others = [each for each in replicas if each is not replica and each.reachable]
    if not replica.failures:
        for each in others:
            each.successes = 0  # only what they serve from now on speaks against this one
    replica.successes = 0
    replica.failures += 1
    replica.turns_to_skip = min(replica.failures + 1, _FAILURES_TO_EJECT) * len(others)
    is_alone_in_failing = any(each.successes >= _SUCCESSES_ELSEWHERE for each in others)
    if replica.reachable and replica.failures >= _FAILURES_TO_EJECT and is_alone_in_failing:
        problem = f"it failed {replica.failures} calls in a row, while another failed none"
        replica.take_out(Fault.FAILING, f"{replica.address}: {problem}")
