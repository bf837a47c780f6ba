"""Which API reads which request."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Final
from urllib.parse import unquote

import msgspec

from infercache.apis.http import HttpApi
from infercache.apis.json.api import JsonApi
from infercache.apis.kserve.rest import KSERVE_REST, RestInference
from infercache.apis.opaque import OPAQUE_API, read_opaque
from infercache.apis.openai_chat.api import OPENAI_CHAT
from infercache.apis.openai_embeddings.api import OPENAI_EMBEDDINGS
from infercache.apis.post import Post, PostHead
from infercache.config.globs import is_glob
from infercache.config.routes import JSON, Route, route_for_model, routes_for
from infercache.errors import suggest
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Code, Metadata, RpcError, failure

ROUTE_APIS: Final[dict[str, HttpApi]] = {
    api.name: api for api in (OPAQUE_API, JsonApi(None), OPENAI_CHAT, OPENAI_EMBEDDINGS)
}
"""By the name that a route's `api` gives."""
MODEL_PATH: Final = r"/v2/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_MODEL_FIELD: Final = msgspec.json.Decoder(msgspec.defstruct("Body", [("model", str)]))
"""It skips the other fields without building them."""
_USUAL: Final = ((b"content-type", b"application/json"), (b"accept", b"*/*"))


@lru_cache(maxsize=1024)
def api_of(route: Route) -> HttpApi:
    """Returns the API that reads a route's requests. A JSON route has one of its own."""
    return JsonApi(route) if route.api == JSON else ROUTE_APIS[route.api]


def read_post(api: HttpApi, head: PostHead, body: bytes) -> tuple[HttpApi, Post]:
    """Reads a POST to a route. A body that the route's API cannot read is taken as opaque."""
    post = api.read(head, body)
    return (OPAQUE_API, read_opaque(head, body)) if post is None else (api, post)


def model_in(body: bytes) -> str | None:
    """Returns the `model` that a JSON body names, by which routes that share a path are chosen."""
    try:
        fields: Any = _MODEL_FIELD.decode(body)
    except (ValueError, RecursionError):
        return None
    return str(fields.model)


def no_route_for(model: str | None) -> str:
    """Says why no route takes a body with this `model`, or with none."""
    if model is None:
        return "the body must be a JSON object that names its `model`"
    return f"no route serves the model {model[:200]!r}; see GET /v1/models"


def post_on_behalf(
    routes: Sequence[Route], target: str, headers: Metadata, body: bytes
) -> tuple[HttpApi, Post]:
    """Makes the POST that an operator describes, and returns it with its API. Raises RpcError.

    `target` is a path, or the name of a route that has only one. The usual headers are added,
    unless they are given; an empty value takes one out.
    """
    if not target.startswith("/"):
        paths = list({each.path for each in routes if each.name == target})
        if len(paths) > 1 or any(map(is_glob, paths)):
            raise _invalid(f"route {target!r} has many paths; give the one that is posted to")
        target = paths[0] if paths else target
    if not (target.isascii() and target.isprintable()) or " " in target or "#" in target:
        raise _invalid(
            f"{target[:200]!r} is no route's name, nor a path as it is sent, percent-encoded"
        )
    given = dict(headers)
    sent = [h for h in (*headers, *[each for each in _USUAL if each[0] not in given]) if h[1]]
    if candidates := routes_for(routes, target):
        if (route := route_for_model(candidates, model_in(body))) is None:
            raise RpcError(failure(Code.NOT_FOUND, no_route_for(model_in(body))))
        return read_post(api_of(route), PostHead(route.name, "", target, sent), body)
    if (found := re.fullmatch(MODEL_PATH + "/infer", target.partition("?")[0])) is None:
        known = {word for each in routes for word in (each.name, each.path)}
        hint = suggest(target[:200], known) if known else "the gateway has none"
        raise RpcError(failure(Code.NOT_FOUND, f"no route matches {target[:200]!r}; {hint}"[:1000]))
    head = PostHead(unquote(found["model"]), unquote(found["version"] or ""), target, sent)
    if not isinstance(inference := KSERVE_REST.read(head, body), RestInference):
        raise _invalid("the body is not a KServe inference request in JSON")
    inference.bypass = Reason.SEQUENCE if inference.has_ties else inference.bypass
    return KSERVE_REST, inference


def _invalid(problem: str) -> RpcError:
    return RpcError(failure(Code.INVALID_ARGUMENT, problem))
