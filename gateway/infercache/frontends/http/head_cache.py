"""Caches parsed request heads by their exact bytes, so that a repeated head skips the parser."""

from typing import Final

from infercache.frontends.http.exchange import Exchange

MAX_CACHED_HEAD_BYTES: Final = 2048
_ENTRIES: Final = 2048


class ParsedHead:
    """The parsed head of a request that has a Content-Length and keeps its connection open."""

    def __init__(self, exchange: Exchange) -> None:
        self.head = exchange.head
        self.varying = exchange.varying
        self.length = exchange.length
        self.json_length = exchange.json_length


class HeadCache:
    """Maps the bytes of a request line and headers to their parsed form."""

    def __init__(self) -> None:
        self.known: dict[bytes, ParsedHead] = {}

    def learn(self, sent: bytes, exchange: Exchange) -> None:
        """Caches an exchange's head under the bytes that were `sent`, if it can come again.

        The only per-call headers that such a head may have are lengths.
        """
        if exchange.head.size > MAX_CACHED_HEAD_BYTES:  # many tiny headers take far more once read
            return
        is_plain = exchange.keep_alive and not (exchange.is_http_1_0 or exchange.flaw)
        if is_plain and not (exchange.head.transfer_encoding or exchange.has_own_metadata):
            if len(self.known) >= _ENTRIES:
                self.known.clear()
            self.known[sent] = ParsedHead(exchange)
