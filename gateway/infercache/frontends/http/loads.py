"""Sends a load or unload that came over REST to every replica."""

from collections.abc import Mapping
from functools import partial

from infercache.frontends.http.responses import (
    Response,
    failed,
)
from infercache.frontends.http.whole_response import read_whole
from infercache.models.table import ModelTable
from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.status import Code, RpcError, failure
from infercache.services.repository import NOT_EXPLICIT, AfterLoad, broadcast_load
from infercache.upstream.http_catalog import HttpCatalog
from infercache.upstream.http_dialer import NotSentError
from infercache.upstream.http_replica import HttpReplica
from infercache.upstream.http_request import HttpRequest

_NOT_ATTEMPTED = (401, 403, 404, 405, 501)
_MAX_CONTROL_REPLY = 1 << 20

Whole = tuple[int, bytes, bytes]
"""A response's status, header lines and body."""


async def load_over_http(
    models: ModelTable,
    upstreams: Mapping[str, HttpCatalog],
    after_load: AfterLoad,
    model: str,
    request: HttpRequest,
) -> Whole:
    """Broadcasts an HTTP load or unload. Returns the response with the highest status."""
    catalog = models.catalog_for(model) if model else models.default_catalog
    if (upstream := upstreams.get(catalog.replicas.name)) is None:
        problem = f"a reload has just removed the urls of upstream {catalog.replicas.name!r}"
        return as_whole(failed(failure(Code.UNAVAILABLE, problem), Dialect.OTHER))
    try:
        usable = upstream.replicas.usable()
    except RpcError as error:  # no name resolves
        return as_whole(failed(error.reply, Dialect.OTHER))
    # A replica that was down may be back, so all are asked.
    ask, retire = partial(_ask, request=request), partial(after_load, catalog, model)
    responses = await broadcast_load(upstream.all, usable, ask, retire)
    return as_whole(max(responses, key=lambda each: each.status))


def as_whole(response: Response) -> Whole:
    return response.status, response.lines, response.body


async def _ask(replica: HttpReplica, request: HttpRequest) -> tuple[bool, Response]:
    """Sends a load to one replica. Returns whether it may have acted, and its response."""
    try:
        opened = await replica.open(request)
        response = await read_whole(opened, _MAX_CONTROL_REPLY, "the upstream's response")
    except NotSentError as error:
        return False, failed(failure(Code.UNAVAILABLE, str(error)), Dialect.OTHER)
    except RpcError as error:
        return True, failed(error.reply, Dialect.OTHER)
    turned_away = response.status in _NOT_ATTEMPTED or NOT_EXPLICIT.encode() in response.body
    return not turned_away, response
