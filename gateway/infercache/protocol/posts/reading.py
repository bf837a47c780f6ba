"""Which request a POST to a route stands for."""

from collections.abc import Sequence

from infercache.config.globs import is_glob
from infercache.config.routes import EMBEDDINGS, Route, route_for
from infercache.errors import suggest
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.posts.embeddings_request import read_embeddings
from infercache.protocol.posts.post import Post, Posting
from infercache.protocol.status import Code, Metadata, RpcError, failure

_USUAL = ((b"content-type", b"application/json"), (b"accept", b"*/*"))


def read_post(route: Route, posting: Posting, body: bytes) -> InferRequest:
    return read_embeddings(posting, body) if route.api == EMBEDDINGS else Post(posting, body)


def post_on_behalf(
    routes: Sequence[Route], target: str, headers: Metadata, body: bytes
) -> tuple[Metadata, InferRequest]:
    """The call that an operator describes. `target` is a path, or the name of a route that has one.

    The usual headers are added, unless they are given; an empty value takes one out.
    """
    if not target.startswith("/"):
        paths = [each.path for each in routes if each.name == target]
        if len(paths) > 1 or any(map(is_glob, paths)):
            problem = f"route {target!r} has many paths; give the one that is posted to"
            raise RpcError(failure(Code.INVALID_ARGUMENT, problem))
        target = paths[0] if paths else target
    if not (target.isascii() and target.isprintable()) or " " in target or "#" in target:
        problem = f"{target[:200]!r} is no route's name, nor a path as it is sent, percent-encoded"
        raise RpcError(failure(Code.INVALID_ARGUMENT, problem))
    if (route := route_for(routes, target)) is None:
        known = {word for each in routes for word in (each.name, each.path)}
        hint = suggest(target[:200], known) if known else "the gateway has none"
        raise RpcError(failure(Code.NOT_FOUND, f"no route matches {target[:200]!r}; {hint}"[:1000]))
    given = dict(headers)
    usual = [header for header in _USUAL if header[0] not in given]
    posting = Posting(route.name, target, tuple(h for h in (*headers, *usual) if h[1]))
    return posting.metadata, read_post(route, posting, body)
