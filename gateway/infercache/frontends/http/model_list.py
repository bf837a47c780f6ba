"""Answers `GET /v1/models` with the models of every upstream that has a chat route."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from infercache.apis.http import uncompressed
from infercache.apis.openai_chat.request import fields_in
from infercache.config.routes import Route, route_for_model
from infercache.frontends.http.exchange import Exchange
from infercache.frontends.http.responses import JSON, Response, failed
from infercache.frontends.http.whole_response import read_whole
from infercache.protocol.kserve.rest.dialect import Dialect
from infercache.protocol.status import Code, RpcError, failure
from infercache.upstream.http_catalog import HttpCatalog
from infercache.upstream.http_request import HttpRequest

_PATIENCE_SECONDS = 10.0
_LONGEST_LIST = 4 << 20
_NOT_SENT = (b"content-length", b"if-modified-since", b"if-none-match", b"range")
"""No body is sent, and each upstream's whole list is needed."""
_FOR_BROWSERS = (b"access-control-", b"vary")


class ModelList:
    """Merges the upstreams' lists, and leaves out the models that no route would send there."""

    def __init__(self, upstreams: Mapping[str, HttpCatalog]) -> None:
        self._upstreams = upstreams

    async def serve(self, exchange: Exchange) -> Response:
        """Asks each upstream with the caller's own headers. One that fails is left out."""
        head = exchange.head
        routes = [each for each in head.routes if each.serves_models]
        names = list(dict.fromkeys(each.upstream for each in routes))
        headers = [h for h in head.headers + exchange.varying if h[0].lower() not in _NOT_SENT]
        request = HttpRequest("GET", head.target.path, headers)
        request.host = head.hosts[0] if head.hosts else b""
        responses = await asyncio.gather(*[_ask(self._upstreams[name], request) for name in names])
        lists = {
            name: data
            for name, response in zip(names, responses, strict=True)
            if response.status == 200
            and isinstance(data := fields_in(response.body).get("data"), list)
        }
        if not lists:
            return responses[0]
        merged: dict[str, Any] = {}
        for name, data in lists.items():
            for each in data:
                if isinstance(each, dict) and _goes_to(routes, str(each.get("id")), name):
                    merged.setdefault(str(each.get("id")), each)
        lines = responses[names.index(next(iter(lists)))].lines.splitlines(keepends=True)
        kept = b"".join([each for each in lines if each.lower().startswith(_FOR_BROWSERS)])
        listed = orjson.dumps({"object": "list", "data": [*merged.values()]})
        return Response(200, JSON + kept, listed)


def _goes_to(routes: Sequence[Route], model: str, upstream: str) -> bool:
    """Whether a call for this model, to some path, would be sent to this upstream."""
    for path in {each.path for each in routes}:
        route = route_for_model([each for each in routes if each.path == path], model)
        if route is not None and route.upstream == upstream:
            return True
    return False


async def _ask(upstream: HttpCatalog, request: HttpRequest) -> Response:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            opened = await upstream.send(uncompressed(request), None)
            return await read_whole(opened, _LONGEST_LIST, "the list of models")
    except RpcError as error:
        return failed(error.reply, Dialect.OTHER)
    except TimeoutError:
        problem = f"upstream {upstream.replicas.name!r} did not list its models in time"
        return failed(failure(Code.DEADLINE_EXCEEDED, problem), Dialect.OTHER)
