"""Makes a Call of a gRPC request's headers, and leaves gRPC's own behind."""

from typing import Final

from infercache.protocol.cache_control import cache_control_of
from infercache.protocol.call import Call
from infercache.protocol.headers import PER_CALL, KeyedHeaders
from infercache.protocol.status import Metadata
from infercache.transport.grpc_headers import decode_timeout
from infercache.transport.header_limits import FIELD_OVERHEAD, size_of
from infercache.transport.metadata import end_to_end

_MEMO_BYTES: Final = 1 << 20


class RepeatedHeaders:
    """What the headers that a client repeats from call to call say."""

    def __init__(self, headers: Metadata) -> None:
        named = dict(headers)
        self.size = size_of(headers)
        self.method = named.get(b":path", b"").decode("latin-1")
        self.is_grpc = named.get(b"content-type", b"").startswith(b"application/grpc")
        self.encoding = named.get(b"grpc-encoding", b"identity")
        self.metadata = end_to_end(headers)
        self.keyed = KeyedHeaders(headers)
        self.control = cache_control_of(headers)
        self._headers = headers

    def extra_in(self, headers: Metadata) -> list[tuple[bytes, bytes]] | None:
        """The per-call headers, if all the others are just these."""
        extra, matched = [], 0
        for name, value in headers:
            if matched < len(self._headers):
                usual_name, usual_value = self._headers[matched]
                if name == usual_name and value == usual_value:
                    matched += 1
                    continue
            if name not in PER_CALL:
                return None
            extra.append((name, value))
        return extra if matched == len(self._headers) else None


class GrpcCall(Call):
    """A call, with what only its listener needs to know."""

    def __init__(self, known: RepeatedHeaders, now: float, peer: str) -> None:
        super().__init__(known.method, known.metadata, known.keyed, known.control, now, None, peer)
        self.repeated = known
        self.header_size = known.size


class HeaderReader:
    """Reads each set of repeated headers once."""

    def __init__(self) -> None:
        # Emptied when full: cachetools' bookkeeping would cost each hit more than this saves.
        self._memo: dict[Metadata, RepeatedHeaders] = {}
        self._memo_bytes = 0

    def read(
        self, headers: Metadata, now: float, peer: str, usual: RepeatedHeaders | None = None
    ) -> GrpcCall:
        """`usual` is what the same client repeated last time, which is quicker to compare."""
        if usual is None or (own := usual.extra_in(headers)) is None:
            own = [header for header in headers if header[0] in PER_CALL]
            key = tuple([header for header in headers if header[0] not in PER_CALL])
            usual = self._memo.get(key) or self._remember(key)
        call = GrpcCall(usual, now, peer)
        for name, value in own:
            call.header_size += len(name) + len(value) + FIELD_OVERHEAD
            if name == b"grpc-timeout":
                if call.deadline is None and (timeout := decode_timeout(value)) is not None:
                    call.deadline = now + timeout
            elif name != b"content-length":
                call.metadata += ((name, value),)
        return call

    def _remember(self, headers: Metadata) -> RepeatedHeaders:
        repeated = RepeatedHeaders(headers)
        self._memo_bytes += repeated.size
        if self._memo_bytes > _MEMO_BYTES:
            self._memo.clear()
            self._memo_bytes = repeated.size
        self._memo[headers] = repeated
        return repeated
