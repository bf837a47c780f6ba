"""Which of a call's headers are part of its key."""

import re
from collections.abc import Iterable
from fnmatch import translate
from hashlib import sha256
from operator import itemgetter
from typing import Final

from infercache.config.globs import is_glob
from infercache.protocol.caller import Caller
from infercache.protocol.digest import Hash, length_prefixed
from infercache.protocol.status import Metadata

CLIENT_ADDRESSES: Final = frozenset(
    b"""
    x-forwarded-for x-forwarded-proto x-forwarded-port x-real-ip x-original-forwarded-for
    cf-connecting-ip true-client-ip fastly-client-ip x-azure-clientip x-azure-socketip
    cloudfront-viewer-address x-envoy-external-address
    """.split()
)
"""Where a proxy says that a call came from. They are keyed only if `key_metadata` names them."""
# Exact names only: a prefix such as `x-forwarded-` would also cover identities.
PER_CALL: Final = CLIENT_ADDRESSES.union(
    b"""
    content-length grpc-timeout grpc-trace-bin grpc-tags-bin grpc-previous-rpc-attempts
    traceparent tracestate b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags
    uber-trace-id x-ot-span-context x-amzn-trace-id x-cloud-trace-context sentry-trace
    x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-tags
    x-datadog-origin newrelic x-newrelic-transaction elastic-apm-traceparent x-dynatrace
    x-instana-t x-instana-s x-instana-l sw8 sw8-x ot-tracer-traceid ot-tracer-spanid
    ot-tracer-sampled x-client-trace-id l5d-ctx-trace l5d-ctx-deadline l5d-reqid
    x-request-id x-correlation-id request-id x-request-start x-queue-start x-kong-request-id
    cf-ray x-amz-cf-id x-azure-ref x-appgw-trace-id x-arr-log-id x-ms-client-request-id
    amz-sdk-invocation-id amz-sdk-request x-sigsci-requestid x-varnish x-timer fastly-ff
    via cdn-loop x-azure-requestchain
    x-envoy-attempt-count x-envoy-expected-rq-timeout-ms x-envoy-decorator-operation
    x-envoy-peer-metadata x-envoy-peer-metadata-id
    x-envoy-force-trace x-envoy-is-timeout-retry
    """.split()
)
"""Tracing, request ids and proxies' routing notes: forwarded, but no part of the key."""
_UNKEYED: Final = PER_CALL | {b"content-type", b"te", b"user-agent", b"cache-control"}
_RESERVED: Final = (b":", b"grpc-", b"x-stainless-")
"""The last is how the `openai` client describes itself, and counts its retries."""
HOP_BY_HOP: Final = frozenset(
    b"connection keep-alive proxy-connection proxy-authenticate proxy-authorization "
    b"te trailer transfer-encoding upgrade http2-settings".split()
)
OF_THE_MESSAGE: Final = frozenset({b"host", b"accept", b"accept-encoding", b"expect"})
SAY_HOW_BODIES_ARE_WRITTEN: Final = (
    b"content-",
    b"accept-encoding",
    b"inference-header-",
    b"grpc-",
)
"""The prefixes of the headers that are in every key of a route, whatever its rule says."""
BAGGAGE: Final = b"baggage"
_TRACERS_MEMBER: Final = b"sentry-"
_USERS_MEMBER: Final = b"sentry-user"
_CREDENTIAL: Final = (
    b"auth|access|assert|bearer|cert|cookie|cred|ident|jwt|key|oidc|pass|pwd|secret|session|sig|"
    b"token"
)
_CREDENTIAL_NAME: Final = re.compile(_CREDENTIAL)
TAG_BYTES: Final = 8


def tenant_tag(value: bytes) -> bytes:
    """Hashes a tenant's name to its tag in keys and bans. Nobody can forge another's tag."""
    return sha256(value).digest()[:TAG_BYTES]


def is_keyed(name: bytes) -> bool:
    """Whether a header is in the key, unless a rule leaves it out."""
    return name not in _UNKEYED and not name.startswith(_RESERVED)


def is_always_keyed(name: bytes) -> bool:
    """Whether a header can tell callers apart on every port, which HTTP's own cannot."""
    is_of_http = name in HOP_BY_HOP or name in OF_THE_MESSAGE or name.startswith(b"content-")
    return is_keyed(name) and not is_of_http


def is_credential(name: bytes) -> bool:
    """Whether a header, named in lower case, may hold a credential. It errs towards yes."""
    return _CREDENTIAL_NAME.search(name) is not None


def is_traced(baggage: bytes) -> bool:
    """Whether a tracer may have written in a `baggage` header, which then differs on each call."""
    # No valid member has a quote. A reader that allows one may not split at the same commas.
    return _TRACERS_MEMBER in baggage and b'"' not in baggage


def keyed_baggage(headers: Iterable[tuple[bytes, bytes]]) -> Metadata:
    """Returns the `baggage` headers, less a tracer's members. The others may name a tenant."""
    lines: list[tuple[bytes, bytes]] = []
    for name, value in headers:
        if name != BAGGAGE:
            continue
        members = [each.strip(b" \t") for each in value.split(b",")] if is_traced(value) else []
        kept = [
            each
            for each in members
            if not each.startswith(_TRACERS_MEMBER) or each.startswith(_USERS_MEMBER)
        ]
        if len(kept) == len(members):
            lines.append((name, value))
        elif rest := b",".join(kept):
            lines.append((name, rest))
    return tuple(lines)


class HeaderFilter:
    """Which of the keyed headers the settings leave in one model's keys."""

    def __init__(
        self, ignored: frozenset[str], only: frozenset[str] | None, tenant_header: str
    ) -> None:
        """Takes `ignore_metadata` and `key_metadata` (`only`): names and globs in lower case."""
        ignored -= {tenant_header}
        self.tenant_header = tenant_header.encode()
        self.identities = b"authorization", self.tenant_header
        """The headers that surely say who calls."""
        self._ignored = _names_in(ignored)
        self._named = _names_in([*(only or ()), tenant_header])
        self.addresses = self._named & CLIENT_ADDRESSES
        """The client addresses that are keyed."""
        self._is_allowlist = only is not None
        globs = [translate(each) for each in (ignored if only is None else only) if is_glob(each)]
        self._globs = re.compile("|".join(sorted(globs)).encode()) if globs else None
        self.reach = b""
        """What decides the fate of a header that `ignored` does not name; empty if it is keyed."""
        if only is not None or globs:
            listed = length_prefixed(str(self._is_allowlist), *sorted(only or ()))
            self.reach = length_prefixed(listed, tenant_header, _CREDENTIAL)
        self.terms = sorted([each.encode() for each in ignored])
        """All that it goes by. Stored keys hold these, so their form is fixed."""
        if self.reach:
            self.terms += [b"", self.reach]  # no header has the empty name
        self.identity = length_prefixed(*self.terms)

    def separates(self, name: bytes) -> bool:
        """Whether POSTs to a route that differ in this header have different keys."""
        is_candidate = is_keyed(name) or name in self.addresses
        return name.startswith(SAY_HOW_BODIES_ARE_WRITTEN) or (is_candidate and self.keeps(name))

    def keeps(self, name: bytes) -> bool:
        """Whether the settings leave this header in the model's keys."""
        if name in self._named:
            return True
        if name in self._ignored or name in CLIENT_ADDRESSES:
            return False
        matches = self._globs is not None and self._globs.match(name) is not None
        return matches == self._is_allowlist or is_credential(name)


def _names_in(patterns: Iterable[str]) -> frozenset[bytes]:
    """Returns the patterns that are exact names, and not globs."""
    return frozenset([each.encode() for each in patterns if not is_glob(each)])


class KeyedHeaders:
    """The headers that may change an answer. Callers repeat them, so they are digested once."""

    def __init__(self, metadata: Metadata, also: frozenset[bytes] = frozenset()) -> None:
        """Selects a call's keyed headers. `also` names per-call headers to take regardless."""
        keyed = [h for h in metadata if (is_keyed(h[0]) and h[0] != BAGGAGE) or h[0] in also]
        keyed.extend(keyed_baggage(metadata))
        # The sort is stable: the order of one name's values can matter to a model.
        self.pairs = tuple(sorted(keyed, key=itemgetter(0)))
        self._digests: dict[bytes, bytes] = {}
        self._hashed_with: Hash | None = None
        self._tags: list[bytes] | None = None
        self._callers: dict[bytes, Caller] = {}
        self.twin: KeyedHeaders | None = None
        """Where an API keeps the form in which it keys these headers, so as to make that once."""

    def caller(self, chosen: HeaderFilter, in_the_url: Metadata) -> Caller:
        """Identifies the caller, by the headers that the filter keeps and the URL's credentials.

        The result is remembered, so these headers must always come with that URL.
        """
        if (caller := self._callers.get(chosen.identity)) is None:
            kept = [header for header in self.pairs if chosen.keeps(header[0])]
            credentials = [h for h in kept if is_credential(h[0]) or h[0] in CLIENT_ADDRESSES]
            caller = self._callers[chosen.identity] = Caller([*credentials, *in_the_url], kept)
        return caller

    def tenant_tags(self, tenant_header: bytes) -> list[bytes]:
        """Returns a tag for each value of the tenant header.

        The result is remembered, as a process has only one such header.
        """
        if self._tags is None:
            self._tags = [tenant_tag(v.strip()) for name, v in self.pairs if name == tenant_header]
        return self._tags

    def digest(self, hash_bytes: Hash, chosen: HeaderFilter) -> bytes:
        """Returns the digest of the headers that the filter keeps."""
        if hash_bytes is not self._hashed_with:
            self._digests, self._hashed_with = {}, hash_bytes
        if (digest := self._digests.get(chosen.identity)) is None:
            parts = [part for header in self.pairs if chosen.keeps(header[0]) for part in header]
            digest = self._digests[chosen.identity] = hash_bytes(length_prefixed(*parts))
        return digest
