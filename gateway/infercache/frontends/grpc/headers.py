"""Makes a Call of a gRPC request's headers, and leaves gRPC's own behind."""

from dataclasses import dataclass

from infercache.protocol.cache_control import cache_control_of
from infercache.protocol.call import Call
from infercache.protocol.headers import PER_CALL, KeyedHeaders
from infercache.protocol.status import Metadata
from infercache.transport.grpc_headers import decode_timeout
from infercache.transport.header_limits import FIELD_OVERHEAD, size_of
from infercache.transport.metadata import end_to_end

_MEMO_BYTES = 1 << 20


class RepeatedHeaders:
    """What the headers that a client repeats from call to call say."""

    __slots__ = ("control", "encoding", "is_grpc", "keyed", "metadata", "method", "size")

    def __init__(self, headers: Metadata) -> None:
        named = dict(headers)
        self.size = size_of(headers)
        self.method = named.get(b":path", b"").decode("latin-1")
        self.is_grpc = named.get(b"content-type", b"").startswith(b"application/grpc")
        self.encoding = named.get(b"grpc-encoding", b"identity")
        self.metadata = end_to_end(headers)
        self.keyed = KeyedHeaders(headers)
        self.control = cache_control_of(headers)


@dataclass(slots=True)
class GrpcCall(Call):
    """A call, with what only its listener needs to know."""

    repeated: RepeatedHeaders
    header_size: int


class HeaderReader:
    """Reads each set of repeated headers once."""

    def __init__(self) -> None:
        # Emptied when full: cachetools' bookkeeping would cost each hit more than this saves.
        self._memo: dict[Metadata, RepeatedHeaders] = {}
        self._memo_bytes = 0

    def read(self, headers: Metadata, now: float, peer: str) -> GrpcCall:
        others, passed_on, deadline, size = [], [], None, 0
        for header in headers:
            if header[0] not in PER_CALL:
                others.append(header)
                continue
            name, value = header
            size += len(name) + len(value) + FIELD_OVERHEAD
            if name == b"grpc-timeout":
                if deadline is None and (timeout := decode_timeout(value)) is not None:
                    deadline = now + timeout
            elif name != b"content-length":
                passed_on.append(header)
        known = self._memo.get(key := tuple(others)) or self._remember(key)
        metadata = (*known.metadata, *passed_on) if passed_on else known.metadata
        size += known.size
        return GrpcCall(
            known.method, metadata, known.keyed, known.control, now, deadline, peer, known, size
        )

    def _remember(self, headers: Metadata) -> RepeatedHeaders:
        repeated = RepeatedHeaders(headers)
        self._memo_bytes += repeated.size
        if self._memo_bytes > _MEMO_BYTES:
            self._memo.clear()
            self._memo_bytes = repeated.size
        self._memo[headers] = repeated
        return repeated
