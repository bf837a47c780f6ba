"""Reads a gRPC request's headers into a Call, and drops the headers that are gRPC's own."""

from typing import Final

from infercache.frontends.repeated_headers import HeaderMemo, traced_baggage, without_baggage
from infercache.protocol.cache_control import cache_control_of
from infercache.protocol.call import Call
from infercache.protocol.headers import BAGGAGE, PER_CALL, KeyedHeaders, keyed_baggage
from infercache.protocol.status import Metadata
from infercache.transport.grpc_headers import decode_timeout
from infercache.transport.header_limits import FIELD_OVERHEAD, size_of
from infercache.transport.metadata import end_to_end

_PER_TRACED_CALL: Final = PER_CALL | {BAGGAGE}


class RepeatedHeaders:
    """The parsed form of the headers that a client repeats from call to call."""

    def __init__(self, headers: Metadata, baggage: Metadata | None) -> None:
        """Parses the headers. `baggage` is the keyed part of a traced client's baggage.

        When `baggage` is given, `headers` has no baggage header.
        """
        named = dict(headers)
        self.size = size_of(headers)
        self.method = named.get(b":path", b"").decode("latin-1")
        self.is_grpc = named.get(b"content-type", b"").startswith(b"application/grpc")
        self.encoding = named.get(b"grpc-encoding", b"identity")
        self.metadata = end_to_end(headers)
        self.keyed = KeyedHeaders(headers + (baggage or ()))
        self.control = cache_control_of(headers)
        self._headers = headers
        self._baggage = baggage
        self._per_call = PER_CALL if baggage is None else _PER_TRACED_CALL

    def extra_in(self, headers: Metadata) -> list[tuple[bytes, bytes]] | None:
        """Returns the per-call headers in `headers`, or None if the rest differ from these."""
        extra, matched = [], 0
        for name, value in headers:
            if matched < len(self._headers):
                usual_name, usual_value = self._headers[matched]
                if name == usual_name and value == usual_value:
                    matched += 1
                    continue
            if name not in self._per_call:
                return None
            extra.append((name, value))
        if self._baggage is not None and keyed_baggage(extra) != self._baggage:
            return None
        return extra if matched == len(self._headers) else None


class GrpcCall(Call):
    """A call, with what only its listener needs to know."""

    def __init__(self, known: RepeatedHeaders, now: float, peer: str) -> None:
        super().__init__(known.method, known.metadata, known.keyed, known.control, now, None, peer)
        self.repeated = known
        self.header_size = known.size


class HeaderReader:
    """Makes calls from headers, and caches the parsed form of the headers that repeat."""

    def __init__(self) -> None:
        self._memo: HeaderMemo[RepeatedHeaders] = HeaderMemo()

    def read(
        self, headers: Metadata, now: float, peer: str, usual: RepeatedHeaders | None = None
    ) -> GrpcCall:
        """Makes the call that a request's headers describe.

        `usual` is what the same client repeated last time. Comparing with it is quicker than a
        lookup.
        """
        if usual is None or (own := usual.extra_in(headers)) is None:
            own = [header for header in headers if header[0] in PER_CALL]
            key = tuple([header for header in headers if header[0] not in PER_CALL])
            usual = self._memo.parsed.get(key)
            if usual is None:
                if traced_baggage(key):
                    own = [header for header in headers if header[0] in _PER_TRACED_CALL]
                    key = tuple(without_baggage(key))
                    baggage = keyed_baggage(own)
                    usual = self._memo.parsed.get((key, baggage)) or self._remember(key, baggage)
                else:
                    usual = self._remember(key, None)
        call = GrpcCall(usual, now, peer)
        for name, value in own:
            call.header_size += len(name) + len(value) + FIELD_OVERHEAD
            if name == b"grpc-timeout":
                if call.deadline is None and (timeout := decode_timeout(value)) is not None:
                    call.deadline = now + timeout
            elif name != b"content-length":
                call.metadata += ((name, value),)
        return call

    def _remember(self, headers: Metadata, baggage: Metadata | None) -> RepeatedHeaders:
        """Parses repeated headers, and caches the result."""
        repeated = RepeatedHeaders(headers, baggage)
        key = headers if baggage is None else (headers, baggage)
        self._memo.add(key, repeated, repeated.size + size_of(baggage or ()))
        return repeated
