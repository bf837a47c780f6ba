"""What a request's method and path ask for."""

import posixpath
import re
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Final
from urllib.parse import unquote

from httptools import HttpParserInvalidURLError, parse_url

from infercache.apis.post import LETS_PUTS_BE_STORED
from infercache.apis.registry import MODEL_PATH
from infercache.config.routes import CHAT, DEFAULT_UPSTREAM, OPAQUE, Route, routes_for

_CONTROL: Final = r"/v2/repository/models/(?P<model>[^/]+)"
_RPCS: Final = [
    (method, re.compile(path), rpc)
    for method, path, rpc in (
        ("POST", MODEL_PATH + "/infer", "ModelInfer"),
        ("GET", "/v2/?", "ServerMetadata"),
        ("GET", "/v2/health/live", "ServerLive"),
        ("GET", "/v2/health/ready", "ServerReady"),
        ("GET", "/v2/models/stats", ""),  # Triton's statistics, and not a model of that name
        ("GET", MODEL_PATH, "ModelMetadata"),
        ("GET", MODEL_PATH + "/ready", "ModelReady"),
        ("POST", "/v2/repository/index", "RepositoryIndex"),
        ("POST", _CONTROL + "/load", "RepositoryModelLoad"),
        ("POST", _CONTROL + "/unload", "RepositoryModelUnload"),
    )
]
_ANY_CONTROL: Final = re.compile(r"/+v2/repository(?:/[^/]+)?/models/(.+)/(?:un)?load")
_ANY_MODEL: Final = re.compile(r"/+(?:v2/models/([^/]+)|v1/models/([^/:]+))")
_STATISTICS: Final = re.compile(rf"(?:/v2/models|{MODEL_PATH})/stats")
_OF_ONE_REPLICA: Final = re.compile(r"/+(?:v2/(?:system|cuda)sharedmemory/|metrics$)")


class Kind(IntEnum):
    """Which handler serves a request."""

    ROUTE = auto()
    INFERENCE = auto()
    RPC = auto()
    MODEL_LIST = auto()
    OTHER = auto()


class Target:
    """A parsed request line: its path, and the model, RPC or route that the path names."""

    def __init__(self, method: str, url: bytes, routes: Sequence[Route]) -> None:
        self.method = method
        self.path = _origin_form(url)
        """The path and its query, never with a host. Empty if the target has no such path."""
        self.rpc = self.model = self.version = ""
        path = self.path.partition("?")[0]
        # As the most lenient server would read it, so that no spelling of a load goes unseen.
        plain = posixpath.normpath(unquote(path))
        control = _ANY_CONTROL.fullmatch(plain) if method == "POST" else None
        if named := control or _ANY_MODEL.match(plain):
            self.model = named[1] or named[2]
        for wanted, pattern, rpc in _RPCS:
            if method == wanted and (found := pattern.fullmatch(path)):
                parts = found.groupdict("")
                self.rpc = rpc
                self.model = unquote(parts.get("model", ""))
                self.version = unquote(parts.get("version", ""))
                break
        self.is_control = control is not None or self.rpc.startswith("RepositoryModel")
        """Whether the request loads or unloads `model`."""
        self.is_statistics = method == "GET" and _STATISTICS.fullmatch(path) is not None
        self.belongs_to_one_replica = self.is_statistics or _OF_ONE_REPLICA.match(plain) is not None
        """Whether it is about statistics or shared memory, which each replica has its own of."""
        is_inference = self.rpc == "ModelInfer"
        self.kind = Kind.INFERENCE if is_inference else Kind.RPC if self.rpc else Kind.OTHER
        # However wide a route's glob, a load must happen each time.
        self.routes = [] if self.is_control else _routes_taking(method, path, routes)
        """The routes that share its path. If there are several, the body's `model` chooses."""
        self.route = self.routes[0] if self.routes else None
        lists_models = method == "GET" and path == "/v1/models"
        if self.route is not None:
            self.kind = Kind.ROUTE
        elif lists_models and _lists_several_upstreams(routes):
            self.kind = Kind.MODEL_LIST
        is_of_chat = any(each.api == CHAT for each in (routes if lists_models else self.routes))
        self.speaks_openai = self.kind is Kind.MODEL_LIST or is_of_chat
        """Whether the gateway's own errors take OpenAI's shape, which alone its clients show."""


def _routes_taking(method: str, path: str, routes: Sequence[Route]) -> list[Route]:
    """Lists the routes that may serve a request.

    An opaque route takes even the PUTs that it may not store, so that `stats` shows them.
    """
    if method == "POST":
        return routes_for(routes, path)
    found = routes_for(routes, path) if method == "PUT" else []
    if not found or found[0].model is not None:
        return []
    may_store = LETS_PUTS_BE_STORED in found[0].ignore_response_headers
    return found if may_store or found[0].api == OPAQUE else []


def _lists_several_upstreams(routes: Sequence[Route]) -> bool:
    """Whether the default upstream's own list of models would be wrong for the gateway."""
    return any(r.model or (r.serves_models and r.upstream != DEFAULT_UPSTREAM) for r in routes)


def _origin_form(url: bytes) -> str:
    """Returns a request target's path and query, or an empty string if it has no ASCII path."""
    url = url.partition(b"#")[0]  # the relay would not send it, so it must not hide a route
    if not url.startswith(b"/"):
        try:
            parsed = parse_url(url)
        except HttpParserInvalidURLError:
            return ""
        url = (parsed.path or b"/") + (b"?" + parsed.query if parsed.query else b"")
    return url.decode() if url.startswith(b"/") and url.isascii() else ""
