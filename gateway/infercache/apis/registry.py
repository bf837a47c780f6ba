"""Which API reads which request."""

import re
from collections.abc import Sequence
from typing import Final
from urllib.parse import unquote

from infercache.apis.http import HttpApi
from infercache.apis.kserve.rest import KSERVE_REST, RestInference
from infercache.apis.opaque import OPAQUE_API
from infercache.apis.openai_chat.api import OPENAI_CHAT
from infercache.apis.openai_chat.request import fields_in
from infercache.apis.openai_embeddings.api import OPENAI_EMBEDDINGS
from infercache.apis.post import Post, PostHead
from infercache.config.globs import is_glob
from infercache.config.routes import Route, route_for_model, routes_for
from infercache.errors import suggest
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Code, Metadata, RpcError, failure

ROUTE_APIS: Final[dict[str, HttpApi]] = {
    api.name: api for api in (OPAQUE_API, OPENAI_CHAT, OPENAI_EMBEDDINGS)
}
"""By the name that a route's `api` gives."""
MODEL_PATH: Final = r"/v2/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_USUAL: Final = ((b"content-type", b"application/json"), (b"accept", b"*/*"))


def read_post(api: HttpApi, head: PostHead, body: bytes) -> tuple[HttpApi, Post]:
    """Reads a POST to a route. A body that the route's API cannot read is taken as opaque."""
    post = api.read(head, body)
    return (OPAQUE_API, Post(head, body)) if post is None else (api, post)


def route_for_body(candidates: Sequence[Route], body: bytes) -> Route | None:
    """Chooses among the routes that share a path, by the `model` that a JSON body names."""
    if candidates[0].model is None:
        return candidates[0]
    model = fields_in(body).get("model")
    return route_for_model(candidates, model if isinstance(model, str) else None)


def no_route_for(body: bytes) -> str:
    """Says why `route_for_body` found none."""
    if isinstance(model := fields_in(body).get("model"), str):
        return f"no route serves the model {model[:200]!r}; see GET /v1/models"
    return "the body must be a JSON object that names its `model`"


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
        if (route := route_for_body(candidates, body)) is None:
            raise RpcError(failure(Code.NOT_FOUND, no_route_for(body)))
        return read_post(ROUTE_APIS[route.api], PostHead(route.name, "", target, sent), body)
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
