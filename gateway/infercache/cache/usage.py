"""Counts the prompt tokens that an engine reused, from the end of each response as it passes."""

from collections.abc import Callable
from typing import Final

from infercache.cache.plan import Plan
from infercache.protocol.http_response import BodyStream, HttpResponse
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement

_TAIL_BYTES: Final = 2048


def watch_usage(
    plan: Plan, replica: Replica, placement: Placement | None, response: HttpResponse
) -> None:
    """Counts a successful response's usage, now or when the rest of its body has been read."""
    api, counts = plan.api, plan.model.counts

    def count(tail: bytes) -> None:
        usage = api.usage(tail)
        if usage is not None:
            counts.reuse_on(replica.address).add(usage)
        if placement is not None and placement.on_answer is not None:
            placement.on_answer(usage)

    if response.rest is None:
        count(response.body[-_TAIL_BYTES:])
    else:
        response.rest = _Tailing(response.body, response.rest, count)


class _Tailing:
    """Passes a body on, and reports its last bytes when it is closed."""

    def __init__(self, first: bytes, rest: BodyStream, on_close: Callable[[bytes], None]) -> None:
        self._tail = first[-_TAIL_BYTES:]
        self._rest = rest
        self._on_close = on_close
        self._is_closed = False

    @property
    def is_finished(self) -> bool:
        return self._rest.is_finished

    async def read(self) -> bytes:
        part = await self._rest.read()
        self._tail = self._tail[-_TAIL_BYTES:] + part[-_TAIL_BYTES:]
        return part

    def close(self) -> None:
        self._rest.close()
        if not self._is_closed:
            self._is_closed = True
            self._on_close(self._tail)
