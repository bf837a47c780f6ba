"""Makes the POST that a route's inference stands for, and a reply of its response."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from infercache.protocol.echo import may_quote, request_id_in
from infercache.protocol.kserve.request import read_request
from infercache.protocol.posts.embeddings_reply import reply_by_input
from infercache.protocol.posts.embeddings_request import (
    TEXT,
    TOKENS,
    body_for,
    inputs_of,
    weights_of,
)
from infercache.protocol.posts.post import RELAYED_BODY, headers_of, target_of
from infercache.protocol.posts.stored import (
    code_of,
    describes_the_body,
    whole_reply,
)
from infercache.protocol.status import DEADLINE_EXCEEDED, Code, Metadata, Reply, RpcError, failure
from infercache.protocol.terms import terms_of
from infercache.protocol.verbatim import Verbatim
from infercache.transport.http_headers import Headers, lines_of, values_of
from infercache.transport.labels import is_label, without_labels
from infercache.upstream.calls import Lost, lost
from infercache.upstream.http import HttpRequest, HttpResponse, NotSentError

Open = Callable[[HttpRequest], Awaitable[HttpResponse]]

_LARGEST_SHARED_ERROR = 64 << 10
_QUICK_TO_CUT = 256 << 10
_OF_ONE_BODY = (b"content-md5", b"content-digest", b"digest", b"repr-digest", b"etag")


@dataclass
class Room:
    """What an upstream's responses may take while they are read. One that finds none streams."""

    largest: int
    free: int


async def post(
    open_: Open,
    message: bytes,
    metadata: Metadata,
    timeout: float | None,
    repeatable: bool,
    room: Room,
    ignored_headers: Callable[[str], frozenset[bytes]],
) -> Reply:
    """`ignored_headers` gives a route's `ignore_response_headers`."""
    inference = read_request(message)
    parsed, tensors = inference.envelope.parsed, inference.tensors
    if not (tensors and (target := target_of(parsed))):
        return failure(Code.INVALID_ARGUMENT, "a route takes POSTs, not tensors")
    kind, headers, weights = parsed.inputs[0].name, [*headers_of(parsed), *metadata], None
    body = bytes(tensors[-1])  # after a batch comes the caller's own body, if all of it is sent
    if kind in (TEXT, TOKENS):
        inputs = inputs_of(parsed, tensors[0])
        body, weights = (
            body if len(tensors) > 1 else body_for(parsed, inputs),
            weights_of(parsed, inputs),
        )
        headers.append((b"accept-encoding", b"identity"))
    ignored = ignored_headers(parsed.model_name)
    try:
        async with asyncio.timeout(timeout):
            response = await _send(open_, HttpRequest("POST", target, headers, body), repeatable)
            heeded = [each for each in response.headers if each[0].lower() not in ignored]
            reply, is_storable = await _receive(response, heeded, room, kind == RELAYED_BODY)
    except TimeoutError:
        return DEADLINE_EXCEEDED
    except NotSentError as error:
        return lost(f"cannot reach {error}", sent=False)
    except RpcError as error:
        return error.reply
    if is_storable and reply.verbatim:
        reply.body = await _stored_form(reply.verbatim.body, _describing(heeded), metadata, weights)
    return without_labels(reply)


async def _send(open_: Open, request: HttpRequest, repeatable: bool) -> HttpResponse:
    try:
        return await open_(request)
    except RpcError as error:
        if not (repeatable and isinstance(error.reply, Lost)):
            raise
    # A server may close an idle connection just as it is used again.
    return await open_(replace(request, unpooled=True))


async def _receive(
    response: HttpResponse, heeded: Headers, room: Room, is_relayed: bool
) -> tuple[Reply, bool]:
    """Reads the body only if others may be given it. Returns whether it may be stored."""
    status, length, terms = response.status, response.length, terms_of(heeded, time.time())
    # A body that ends with its connection cannot be told from one that is cut short.
    is_framed = length is not None or b"chunked" in values_of(heeded, b"transfer-encoding")
    is_wanted = is_framed and status == 200 and terms is not None
    is_shareable = status >= 400 and length is not None and terms is not None
    most = room.largest if is_wanted else _LARGEST_SHARED_ERROR
    body, is_whole = b"", False
    if (is_wanted or is_shareable) and not is_relayed and (length or 0) <= min(most, room.free):
        body, is_whole = await _read(response, most, room)

    headers = [header for header in response.headers if not is_label(header[0].lower())]
    verbatim = Verbatim(status, headers, body, None if is_whole else response, length)
    verbatim.terms = terms
    if is_whole:
        response.close()
        verbatim.for_others = Verbatim(status, _describing(heeded), body) if is_shareable else None
    else:
        response.close_unless_claimed()
    labels = tuple(
        (name.lower(), value) for name, value in response.headers if is_label(name.lower())
    )
    code = code_of(status)
    reply = Reply(trailers=labels, code=code, message=f"HTTP status {status}" if code else "")
    reply.verbatim = verbatim
    return reply, is_wanted and is_whole and bool(body)


async def _read(response: HttpResponse, most: int, room: Room) -> tuple[bytes, bool]:
    """With whether that is all of it."""
    parts, size = [], 0
    try:
        while part := await response.read():
            parts.append(part)
            size, room.free = size + len(part), room.free - len(part)
            if size > most or room.free < 0:
                return b"".join(parts), False
        return b"".join(parts), True
    except BaseException:
        response.close()
        raise
    finally:
        room.free += size


def _describing(headers: Headers) -> Headers:
    return [header for header in headers if describes_the_body(header[0].lower())]


async def _stored_form(
    body: bytes, headers: Headers, metadata: Metadata, weights: list[int] | None
) -> bytes:
    """The reply to store for a response; empty if it is not to be stored after all."""
    if weights is None:
        encoding = b",".join(values_of(headers, b"content-encoding"))
        return b"" if may_quote(body, encoding, metadata) else whole_reply(lines_of(headers), body)
    head = lines_of([header for header in headers if header[0].lower() not in _OF_ONE_BODY])
    cut = partial(reply_by_input, head, body, weights, request_id_in(metadata))
    return cut() if len(body) <= _QUICK_TO_CUT else await asyncio.to_thread(cut)
