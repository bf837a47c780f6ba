"""Remembers what the parser made of a head's exact bytes, so that it need not read them again."""

from typing import Final

from infercache.frontends.http.exchange import Exchange

MAX_CACHED_HEAD_BYTES: Final = 2048
_ENTRIES: Final = 2048


class ParsedHead:
    """A request less its body: one with a Content-Length, on a connection that stays open."""

    def __init__(self, exchange: Exchange) -> None:
        self.head = exchange.head
        self.varying = exchange.varying
        self.length = exchange.length
        self.json_length = exchange.json_length


class HeadCache:
    """By the bytes of the request line and headers."""

    def __init__(self) -> None:
        self.known: dict[bytes, ParsedHead] = {}

    def learn(self, sent: bytes, exchange: Exchange) -> None:
        """Keeps only a head that says nothing but lengths beside what its client repeats."""
        if exchange.head.size > MAX_CACHED_HEAD_BYTES:  # many tiny headers take far more once read
            return
        is_plain = exchange.keep_alive and not (exchange.is_http_1_0 or exchange.flaw)
        if is_plain and not (exchange.head.transfer_encoding or exchange.has_own_metadata):
            if len(self.known) >= _ENTRIES:
                self.known.clear()
            self.known[sent] = ParsedHead(exchange)
