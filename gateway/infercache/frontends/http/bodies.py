"""Compresses, decompresses and parses whole bodies, in a thread if that would stall the loop."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Final, TypeVar

from infercache.frontends.http.encodings import (
    can_inflate,
    deflate,
    deflate_end,
    inflate,
    join_deflated,
)
from infercache.frontends.http.exchange import Answering, Exchange
from infercache.frontends.http.renditions import Renditions
from infercache.frontends.http.responses import HttpError, Response
from infercache.protocol.kserve.rest.dialect import UntranslatableError
from infercache.protocol.status import over_limit

_COMPRESS_FROM: Final = 1024
_QUICK_TO_INFLATE: Final = 128 << 10
_QUICK_TO_DEFLATE: Final = 32 << 10
_QUICK_TO_JOIN: Final = 1 << 20
_SHARED_PART: Final = b'"outputs"'
"""From this key on, a KServe response is the same for every caller. Servers put the `id` before."""
_MAX_OWN_BYTES: Final = 2048
_LANES: Final = (1 << 20, 4 << 20, 16 << 20, 1 << 62)
"""Each thread takes jobs of up to this many bytes, so that none waits behind far larger ones."""
_USUAL_RATIO: Final = 8
"""An honest body seldom inflates to more than this many times its size."""

_T = TypeVar("_T")


def over(quick: int, size: int) -> int:
    """Returns the size of some work if it is too large to be quick, and otherwise zero."""
    return size if size > quick else 0


def _do(job: list[Callable[[], _T]]) -> _T:
    """Runs the job that a list holds. The list lets a cancelled caller take the job back."""
    return job[0]()


def _with_encoded_body(response: Response, body: bytes, encoding: bytes) -> Response:
    lines = b"%bcontent-encoding: %b\r\nvary: accept-encoding\r\n" % (response.lines, encoding)
    return Response(response.status, lines, body)


class Bodies:
    """Runs slow work on bodies in its own threads, so that DNS and the disk never wait for it.

    Callers may look alike, so the threads are shared out by the size of the work.
    """

    def __init__(self, max_size: int) -> None:
        self.renditions = Renditions()
        self._max_size = max_size
        self._lanes = [ThreadPoolExecutor(1, "rest") for _ in _LANES]

    async def run(self, slow_bytes: int, work: Callable[..., _T], *arguments: Any) -> _T:
        """Calls `work` in the thread for jobs of `slow_bytes`, or at once if that is zero."""
        if not slow_bytes:
            return work(*arguments)
        lane = self._lanes[bisect_left(_LANES, slow_bytes)]
        # The pool keeps a cancelled job until its turn comes, and must not keep the body with it.
        job: list[Callable[[], _T]] = [partial(work, *arguments)]
        try:
            return await asyncio.get_running_loop().run_in_executor(lane, _do, job)
        finally:
            job.clear()

    async def plain(self, exchange: Exchange) -> bytes:
        """Returns the request's body, decompressed. Raises HttpError or UntranslatableError."""
        body, encoding, limit = exchange.body(), exchange.head.encoding, self._max_size
        if not encoding:
            return body
        if not can_inflate(encoding):
            name = encoding[:100].decode("latin-1")
            raise UntranslatableError(f"Content-Encoding {name!r} is not gzip or deflate")
        plain = None
        if len(body) <= _QUICK_TO_INFLATE:
            plain = inflate(body, encoding, min(limit, _QUICK_TO_INFLATE))
        # Only inflating shows its size, so a body that outgrows a lane starts again in the next.
        for most in _LANES[bisect_left(_LANES, min(limit, _USUAL_RATIO * len(body))) :]:
            if plain is not None:
                break
            plain = await self.run(most, inflate, body, encoding, min(most, limit))
            if most >= limit:
                break
        if plain is None:
            what = f"the body is over {limit} bytes once decompressed"
            raise HttpError(413, over_limit("message_size", what))
        exchange.hold(len(plain))
        return plain

    async def encoded(self, response: Response, encoding: bytes) -> Response:
        """Compresses a response with `encoding`, unless there is none or the body is small."""
        body = response.body
        if not encoding or len(body) < _COMPRESS_FROM:
            return response
        body = await self.run(over(_QUICK_TO_DEFLATE, len(body)), deflate, body, encoding)
        return _with_encoded_body(response, body, encoding)

    def encoded_hit(self, response: Response, encoding: bytes) -> Response | Answering:
        """Works as `encoded` does, but compresses just once what a hit's callers all get."""
        body = response.body
        if not encoding or len(body) < _COMPRESS_FROM:
            return response
        if len(body) > _QUICK_TO_JOIN:
            return self.encoded(response, encoding)
        cut = max(0, body.find(_SHARED_PART, 0, _MAX_OWN_BYTES))
        blocks = self.renditions.find(b"deflate", body[cut:])
        if blocks is None:
            return self._encode_and_keep(response, cut, encoding, self.renditions.clearings)
        return _with_encoded_body(response, join_deflated(body, cut, blocks, encoding), encoding)

    async def _encode_and_keep(
        self, response: Response, cut: int, encoding: bytes, clearings: int
    ) -> Response:
        body, shared = response.body, response.body[cut:]
        blocks = await self.run(over(_QUICK_TO_DEFLATE, len(shared)), deflate_end, shared)
        if self.renditions.clearings == clearings:
            self.renditions.keep(b"deflate", shared, blocks)
        return _with_encoded_body(response, join_deflated(body, cut, blocks, encoding), encoding)

    def close(self) -> None:
        self.renditions.clear()
        for lane in self._lanes:
            lane.shutdown(wait=False, cancel_futures=True)
