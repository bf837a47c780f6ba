"""Makes the POSTs that operators describe, in commands and in the settings' pins."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from infercache.apis.http import HttpApi
from infercache.apis.kserve.rest import KSERVE_REST, RestInference
from infercache.apis.post import LETS_PUTS_BE_STORED, Post, PostHead
from infercache.apis.registry import MODEL_PATH, api_of, model_in, no_route_for, read_post
from infercache.apis.spellings import CURL, Spelling, likely_spellings, possible_spellings
from infercache.config.globs import is_glob
from infercache.config.routes import Route, route_for_model, routes_for
from infercache.errors import suggest
from infercache.protocol.outcome import Reason
from infercache.protocol.status import Code, Metadata, RpcError, failure


def post_on_behalf(
    routes: Sequence[Route], target: str, headers: Metadata, body: bytes
) -> tuple[HttpApi, Post]:
    """Makes the POST that an operator describes, and returns it with its API. Raises RpcError.

    `target` is a path, or the name of a route that has only one. The headers that curl sends with
    JSON are added, unless they are given; an empty value takes one out.
    """
    return _read(routes, _path_for(routes, target), headers, Spelling(CURL, body))


def as_other_clients_post(
    routes: Sequence[Route], target: str, headers: Metadata, body: bytes, *, only_likely: bool
) -> Iterator[tuple[HttpApi, Post, str]]:
    """Yields the same request as other clients send it, each with words for how it differs."""
    api, post = post_on_behalf(routes, target, headers, body)
    if only_likely:
        spellings = likely_spellings(api, post, headers)
    else:
        own = [each for each in routes if each.name == post.model_name]
        takes_puts = any(LETS_PUTS_BE_STORED in each.ignore_response_headers for each in own)
        spellings = possible_spellings(api, post, headers, takes_puts)
    for spelling in spellings:
        try:
            other_api, other = _read(routes, post.head.target, headers, spelling)
        except RpcError:  # so no client has an answer to it
            continue
        if other.model_name == post.model_name:
            yield other_api, other, spelling.difference(headers)


def _path_for(routes: Sequence[Route], target: str) -> str:
    """Returns the path that a path or a route's name stands for. Raises RpcError."""
    if not target.startswith("/"):
        paths = list({each.path for each in routes if each.name == target})
        if len(paths) > 1 or any(map(is_glob, paths)):
            raise _invalid(f"route {target!r} has many paths; give the one that is posted to")
        target = paths[0] if paths else target
    if not (target.isascii() and target.isprintable()) or " " in target or "#" in target:
        raise _invalid(
            f"{target[:200]!r} is no route's name, nor a path as it is sent, percent-encoded"
        )
    return target


def _read(
    routes: Sequence[Route], target: str, given: Metadata, spelling: Spelling
) -> tuple[HttpApi, Post]:
    """Reads one spelling of a request, as the REST port would. Raises RpcError."""
    sent, body = list(spelling.headers(given)), spelling.body
    if candidates := routes_for(routes, target):
        if (route := route_for_model(candidates, model_in(body))) is None:
            raise RpcError(failure(Code.NOT_FOUND, no_route_for(model_in(body))))
        head = PostHead(route.name, "", target, sent, spelling.method)
        return read_post(api_of(route), head, body)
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
