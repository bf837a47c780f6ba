"""What a request's headers say, worked out once for all the calls that repeat them."""

from itertools import chain
from operator import itemgetter

from infercache.protocol.cache_control import parse_cache_control
from infercache.protocol.digest import Hash, length_prefixed
from infercache.protocol.status import Metadata

# Exact names only: a prefix such as `x-forwarded-` would also cover identities.
PER_CALL = frozenset(
    b"""
    content-length grpc-timeout grpc-trace-bin grpc-tags-bin grpc-previous-rpc-attempts
    traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags
    uber-trace-id x-ot-span-context x-amzn-trace-id x-cloud-trace-context sentry-trace
    x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-tags
    x-request-id x-correlation-id request-id x-request-start
    x-forwarded-for x-forwarded-proto x-forwarded-port x-real-ip via
    x-envoy-attempt-count x-envoy-expected-rq-timeout-ms x-envoy-decorator-operation
    x-envoy-external-address x-envoy-peer-metadata x-envoy-peer-metadata-id
    """.split()
)
"""Tracing, request ids and proxies' routing notes: forwarded, but no part of the key."""
_TRANSPORT = frozenset({b"content-type", b"te", b"user-agent", b"cache-control"})
_HEADER_OVERHEAD = 32  # as HTTP/2 sizes a header list
_MEMO_BYTES = 1 << 20


def size_of(headers: Metadata) -> int:
    return sum(map(len, chain.from_iterable(headers))) + _HEADER_OVERHEAD * len(headers)


def _is_keyed(name: bytes) -> bool:
    return name not in _TRANSPORT and not name.startswith((b":", b"grpc-"))


class Head:
    __slots__ = ("_hash", "control", "digest", "encoding", "is_grpc", "keyed", "path", "size")

    def __init__(self, headers: Metadata, hash_bytes: Hash) -> None:
        named = dict(headers)
        self._hash = hash_bytes
        self.size = size_of(headers)
        self.path = named.get(b":path", b"").decode("latin-1")
        self.is_grpc = named.get(b"content-type", b"").startswith(b"application/grpc")
        self.encoding = named.get(b"grpc-encoding", b"identity")
        self.control = parse_cache_control(
            b",".join(value for name, value in headers if name == b"cache-control")
        )
        # The sort is stable: the order of one name's values can matter to a model.
        self.keyed = tuple(sorted((h for h in headers if _is_keyed(h[0])), key=itemgetter(0)))
        self.digest = self.digest_without(frozenset())

    def digest_without(self, ignored: frozenset[bytes]) -> bytes:
        parts = (part for header in self.keyed if header[0] not in ignored for part in header)
        return self._hash(length_prefixed(*parts))


class HeadReader:
    def __init__(self, hash_bytes: Hash) -> None:
        self._hash = hash_bytes
        self._memo: dict[Metadata, Head] = {}
        self._memo_bytes = 0

    def read(self, headers: Metadata) -> tuple[Head, int]:
        """The head, and the size of all the headers."""
        lasting = []
        per_call_size = 0
        for header in headers:
            if header[0] in PER_CALL:
                per_call_size += len(header[0]) + len(header[1]) + _HEADER_OVERHEAD
            else:
                lasting.append(header)
        head = self._memo.get(key := tuple(lasting)) or self._remember(key)
        return head, head.size + per_call_size

    def _remember(self, lasting: Metadata) -> Head:
        head = Head(lasting, self._hash)
        self._memo_bytes += head.size
        if self._memo_bytes > _MEMO_BYTES:
            self._memo.clear()
            self._memo_bytes = head.size
        self._memo[lasting] = head
        return head
