"""Which of a call's headers are part of its key."""

from hashlib import sha256
from operator import itemgetter
from typing import Final

from infercache.protocol.digest import Hash, length_prefixed
from infercache.protocol.status import Metadata

# Exact names only: a prefix such as `x-forwarded-` would also cover identities.
PER_CALL: Final = frozenset(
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
_UNKEYED: Final = PER_CALL | {b"content-type", b"te", b"user-agent", b"cache-control"}
_RESERVED: Final = (b":", b"grpc-", b"x-stainless-")
"""The last is how the `openai` client describes itself, and counts its retries."""
TAG_BYTES: Final = 8


def tenant_tag(value: bytes) -> bytes:
    """Stands for a tenant in keys and bans. Nobody can choose a value that has another's."""
    return sha256(value).digest()[:TAG_BYTES]


def is_keyed(name: bytes) -> bool:
    return name not in _UNKEYED and not name.startswith(_RESERVED)


class KeyedHeaders:
    """The headers that may change an answer. Callers repeat them, so they are digested once."""

    def __init__(self, metadata: Metadata) -> None:
        keyed = (header for header in metadata if is_keyed(header[0]))
        # The sort is stable: the order of one name's values can matter to a model.
        self.pairs = tuple(sorted(keyed, key=itemgetter(0)))
        self._digests: dict[frozenset[bytes], bytes] = {}
        self._tags: list[bytes] | None = None

    def tenant_tags(self, tenant_header: bytes) -> list[bytes]:
        """One for each of that header's values. A process has only one such header."""
        if self._tags is None:
            self._tags = [tenant_tag(v.strip()) for name, v in self.pairs if name == tenant_header]
        return self._tags

    def digest(self, hash_bytes: Hash, ignored: frozenset[bytes]) -> bytes:
        if (digest := self._digests.get(ignored)) is None:
            parts = (part for header in self.pairs if header[0] not in ignored for part in header)
            digest = self._digests[ignored] = hash_bytes(length_prefixed(*parts))
        return digest
