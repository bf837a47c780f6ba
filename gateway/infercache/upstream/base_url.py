"""One of an upstream's `urls`: how a request is addressed to it, and a redirect back from it."""

import re
from typing import Final
from urllib.parse import unquote, urlsplit

from infercache.config.units import address_in, is_loopback
from infercache.protocol.status import Code, RpcError, failure
from infercache.transport.http_headers import Headers, lines_of
from infercache.upstream.http_request import SET_FOR_EACH_HOP, HttpRequest

_URL: Final = re.compile(rb"(?:(?:https?:)?//([^/?#]*))?([/?#].*)?", re.IGNORECASE | re.DOTALL)
_USUAL_PORT: Final = re.compile(rb":(?:80|443)$")
_PARENT: Final = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")
_WITHOUT_A_BODY: Final = ("GET", "HEAD", "DELETE", "OPTIONS")


class BaseUrl:
    """A url, with the `Host` and the path that it gives each request."""

    def __init__(self, text: str, host: str | None) -> None:
        """`host` is the upstream's setting of that name."""
        parts = urlsplit(text)
        self.text = text
        self.uses_tls = parts.scheme == "https"
        self.server_name = (urlsplit(f"//{host}") if host else parts).hostname or ""
        """The name that the server's certificate must have."""
        self.takes_callers_host = host is None and is_loopback(address_in(text))
        """A server on loopback may guard itself by `Host`, as Ollama does."""
        self._own_host = parts.netloc.encode()
        self._host = host.encode() if host else self._own_host
        self._path = parts.path.encode()

    def head_of(self, request: HttpRequest) -> bytes:
        """Writes a request's line and headers, up to the blank line that ends them.

        Raises RpcError if its path could lead out of the url's, to another team's server.
        """
        if self._path and _PARENT.search(unquote(request.path.partition("?")[0])):
            raise RpcError(failure(Code.INVALID_ARGUMENT, "the path must have no `..` segment"))
        body, framing = request.body, b""
        if not isinstance(body, bytes) and request.length is None:
            framing = b"Transfer-Encoding: chunked\r\n"
        elif not isinstance(body, bytes):
            framing = b"Content-Length: %d\r\n" % (request.length or 0)
        elif body or request.method not in _WITHOUT_A_BODY:
            framing = b"Content-Length: %d\r\n" % len(body)
        lines = lines_of([h for h in request.headers if h[0].lower() not in SET_FOR_EACH_HOP])
        method, path, host = request.method.encode(), request.path.encode(), self._host_for(request)
        start = [method, b" ", self._path, path, b" HTTP/1.1\r\nHost: ", host, b"\r\n"]
        return b"".join([*start, lines, framing, b"\r\n"])

    def redirected_to_the_gateway(self, headers: Headers, request: HttpRequest) -> Headers:
        """Rewrites a `Location` that names this url, so that it names the gateway."""
        return [
            (name, self._location(value, request) if name.lower() == b"location" else value)
            for name, value in headers
        ]

    def _host_for(self, request: HttpRequest) -> bytes:
        return request.host if self.takes_callers_host and request.host else self._host

    def _location(self, given: bytes, request: HttpRequest) -> bytes:
        if (found := _URL.fullmatch(given.strip())) is None:
            return given
        host, path = found[1], found[2] or b"/"
        own = [_bare(each) for each in (self._own_host, self._host_for(request))]
        if host is not None and _bare(host) not in own:
            return given
        rest = path.removeprefix(self._path)
        if self._path and (rest == path or rest[:1] not in b"/?#"):
            return given  # the gateway cannot reach it
        if host is None and not self._path:
            return given
        # With no scheme, the caller keeps its own, which a proxy in front may have changed.
        if request.host:
            return b"//" + request.host + (rest if rest.startswith(b"/") else b"/" + rest)
        return b"/" + rest.lstrip(b"/\\")


def _bare(host: bytes) -> bytes:
    return _USUAL_PORT.sub(b"", host.lower())
