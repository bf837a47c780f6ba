"""Sends one model's refreshes: requests that keep a prefix in an engine's cache.

Refreshes are limited in rate, and never touch the response cache.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from infercache.config.prefixes import Prompt
from infercache.protocol.outcome import Reason
from infercache.protocol.status import RpcError
from infercache.telemetry.background import Background
from infercache.telemetry.logs import log
from infercache.transport.methods import MODEL_STREAM_INFER
from infercache.upstream.catalog import Catalog
from infercache.upstream.http_request import HttpRequest
from infercache.upstream.prefixes.conversation import refresh_conversation
from infercache.upstream.prefixes.kept import Framed
from infercache.upstream.prefixes.messages import refresh_request
from infercache.upstream.prefixes.steering import Steering
from infercache.upstream.replica import Replica
from infercache.upstream.replicas import Placement
from infercache_protos import inference

_TIMEOUT_SECONDS = 120.0
_AFTER_FAILURE_SECONDS = 5.0
_KSERVE_HINT = "if the model needs more inputs, give a request as prefixes.template"
_CHAT_HINT = "if the engine needs a key, give it in the upstream's metadata"
_parse_streamed = inference.ModelStreamInferResponse.FromString


@dataclass(eq=False)
class KeepWarm:
    """Resends the prefixes that `steering` finds due, so that the engines do not evict them."""

    steering: Steering
    _catalog: Catalog
    _background: Background
    _clock: Callable[[], float] = time.monotonic
    _budget: float = math.inf
    _budget_at: float = 0.0
    _busy: set[Replica] = field(default_factory=set)
    _backoff_until: dict[Replica, float] = field(default_factory=dict)
    _failed_at: dict[tuple[Replica, Framed], float] = field(default_factory=dict)

    def steer(self, prompt: Prompt | None) -> tuple[int, Placement | None]:
        """Calls `Steering.steer` for a caller's prompt, and later starts any refresh now due."""
        return self.steering.steer(prompt, self._tend_soon)

    def tend(self) -> None:
        """Starts the refreshes that are due: one at a time on each replica."""
        now, rate = self._clock(), self.steering.settings.refreshes_per_second
        earned = self._budget + (now - self._budget_at) * rate
        self._budget, self._budget_at = min(earned, max(rate, 1) if rate else 0), now
        self._backoff_until = {r: until for r, until in self._backoff_until.items() if until > now}
        due = self.steering.due()
        self._failed_at = {pair: self._failed_at[pair] for pair in due if pair in self._failed_at}
        # Failed pairs go last, or a prefix that the engine always refuses would starve the rest.
        for replica, framed in sorted(due, key=lambda pair: self._failed_at.get(pair, -math.inf)):
            proven = framed.prefix.refreshes and (replica, framed) not in self._failed_at
            if (
                self._budget >= 1
                and replica not in self._busy
                and (proven or replica not in self._backoff_until)
            ):
                self._budget -= 1
                self._busy.add(replica)
                self.steering.note_refresh(replica, framed)
                self._background.spawn(self._refresh(replica, framed))

    def _tend_soon(self) -> None:
        """Schedules `tend` to run after the caller's own request has gone out."""
        asyncio.get_running_loop().call_soon(self.tend)

    async def _refresh(self, replica: Replica, framed: Framed) -> None:
        """Sends one refresh and counts its result. After a failure, the replica is backed off."""
        steering, prefix = self.steering, framed.prefix
        try:
            problem = await self._send(replica, framed)
        finally:
            self._busy.discard(replica)
        steering.refreshes["failed" if problem else "ok"] += 1
        if problem:
            steering.note_refresh(replica, framed, failed=True)
            self._failed_at[replica, framed] = self._clock()
            self._backoff_until[replica] = self._clock() + _AFTER_FAILURE_SECONDS
            log.warning(
                "prefix refresh failed",
                model=steering.facts.name,
                prefix=prefix.prompt.id,
                problem=problem,
                hint=_CHAT_HINT if framed.frame else _KSERVE_HINT,
            )
        else:
            prefix.refreshes += 1
        self.tend()

    async def _send(self, replica: Replica, framed: Framed) -> str:
        """Sends a refresh, and returns what went wrong, or "" on success.

        The problem is never in the server's words, which may quote the prompt.
        """
        prefix, frame = framed
        if frame:
            return await _within_time(
                self._post(replica, refresh_conversation(prefix.prompt, frame))
            )
        facts, settings = self.steering.facts, self.steering.settings
        pinned = prefix.source != "learned"
        try:
            message = refresh_request(facts.name, settings, facts.config, prefix.prompt, pinned)
        except ValueError as error:
            return str(error)
        decoupled = facts.obstacle is Reason.DECOUPLED
        if not (decoupled if settings.stream is None else settings.stream):
            reply = await replica.call(message, self._catalog.metadata, _TIMEOUT_SECONDS)
            return reply.code.name if reply.code else ""
        return await _within_time(self._stream(replica, message))

    async def _post(self, replica: Replica, request: HttpRequest) -> str:
        """Sends a refresh over HTTP, and returns what went wrong, or "".

        The response is read to its end, because an engine drops the work of a caller who leaves.
        """
        reply = await replica.call(request, self._catalog.metadata, None)
        if (response := reply.http) is None:
            return reply.code.name
        if response.rest is not None:
            with contextlib.closing(response.rest) as rest:
                while await rest.read():
                    pass
        return "" if response.status == 200 else f"HTTP {response.status}"

    async def _stream(self, replica: Replica, message: bytes) -> str:
        """Sends a refresh over ModelStreamInfer, and returns what went wrong, or "".

        The stream is read to its end, because a server may drop the work of a cancelled one.
        """
        problem, catalog = "", self._catalog
        with await replica.stream(MODEL_STREAM_INFER, catalog.metadata, _TIMEOUT_SECONDS) as stream:
            await stream.send(message)
            stream.done_sending()
            while (reply := await stream.inbox.receive()) is not None:
                with contextlib.suppress(DecodeError):
                    if catalog.is_triton and _parse_streamed(reply).error_message:
                        problem = "the stream carried an error"
            end = await stream.ended
        return end.code.name if end.code else problem


async def _within_time(sending: Awaitable[str]) -> str:
    """Waits for a refresh, and returns what went wrong, even if it broke off or took too long."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await sending
    except TimeoutError:
        return "DEADLINE_EXCEEDED"
    except RpcError as error:
        return error.reply.code.name
