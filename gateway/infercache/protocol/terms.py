"""What an HTTP response's headers say of reusing it: whether, for how long, and for whom."""

import math
import re
from email.utils import mktime_tz, parsedate_tz
from typing import Final, NamedTuple, Protocol

_STREAMS = (
    b"text/event-stream",
    b"application/x-ndjson",
    b"application/jsonl",
    b"application/stream+json",
    b"multipart/x-mixed-replace",
    b"application/cloudevents",
)
_SET_NO_LIMIT: Final = frozenset({b"content-type", b"date"})
_HEEDED: Final = _SET_NO_LIMIT | set(
    b"age cache-control ce-id expires pragma set-cookie vary".split()
)
_FORBIDDING = frozenset({b"no-store", b"no-cache", b"private"})
_DIRECTIVE = re.compile(rb'([\w-]+)(?:\s*=\s*"?([\w-]*))?')
"""Found wherever it stands, as TorchServe separates its directives with semicolons too."""
_MAX_DIGITS = 12


class Filter(Protocol):
    """Says which request headers are in a key. `HeaderFilter` is one."""

    def separates(self, name: bytes) -> bool:
        """Whether calls that differ in this request header have different keys."""


class Terms(NamedTuple):
    """The terms on which a response may be reused. Times are in seconds."""

    lifetime: float
    """How long it stays fresh from now; infinite if the server sets no limit."""
    age: int
    """How long a cache in front of the server has held it already."""
    varies_by: tuple[bytes, ...]

    def fit(self, keyed: Filter) -> bool:
        """Whether the key has every header that the response varies by."""
        return all(keyed.separates(name) for name in self.varies_by)


_NO_LIMITS: Final = Terms(math.inf, 0, ())


def terms_of(headers: list[tuple[bytes, bytes]], now: float) -> Terms | None:
    """Reads a response's headers as a shared cache does. None if no other caller may have it."""
    fields: dict[bytes, bytes] = {}
    for sent, value in headers:
        if (name := sent.lower()) in _HEEDED:
            fields[name] = (fields[name] + b"," if name in fields else b"") + value.strip().lower()
    if fields.keys() <= _SET_NO_LIMIT:  # as most responses do
        return None if fields.get(b"content-type", b"").startswith(_STREAMS) else _NO_LIMITS
    directives = _DIRECTIVE.findall(fields.get(b"cache-control", fields.get(b"pragma", b"")))
    if (
        b"set-cookie" in fields
        or b"ce-id" in fields
        or fields.get(b"content-type", b"").startswith(_STREAMS)
        or any(name in _FORBIDDING for name, _ in directives)
    ):
        return None
    age = _seconds(fields.get(b"age", b""))
    lifetime = _lifetime(directives, fields, now) - age
    varies_by = tuple(fields.get(b"vary", b"").replace(b",", b" ").split())
    return Terms(lifetime, age, varies_by) if lifetime > 0 and b"*" not in varies_by else None


def forbidding_headers(
    headers: list[tuple[bytes, bytes]], keyed: Filter, now: float
) -> tuple[str, ...]:
    """Names the fewest headers without which a response could be reused.

    There are none if it can be as it is, or if it is a stream, which never can.
    """

    def is_reusable_without(names: set[bytes]) -> bool:
        terms = terms_of([each for each in headers if each[0].lower() not in names], now)
        return terms is not None and terms.fit(keyed)

    forbidding = {name.lower() for name, _ in headers} & (_HEEDED - _SET_NO_LIMIT)
    if not is_reusable_without(forbidding):
        return ()
    for name in sorted(forbidding):
        if is_reusable_without(forbidding - {name}):
            forbidding.remove(name)
    return tuple([name.decode() for name in sorted(forbidding)])


def _lifetime(
    directives: list[tuple[bytes, bytes]], fields: dict[bytes, bytes], now: float
) -> float:
    """Returns a response's lifetime by `s-maxage`, `max-age` or `Expires`, or else infinity."""
    for wanted in (b"s-maxage", b"max-age"):
        if given := [_seconds(value) for name, value in directives if name == wanted]:
            return min(given)
    if b"expires" not in fields:
        return math.inf
    # The server's own date, so that its clock need not agree with ours.
    return _time(fields[b"expires"], -math.inf) - _time(fields.get(b"date", b""), now)


def _seconds(text: bytes) -> int:
    """Reads a number of seconds. An unreadable one is zero, which is safe for a lifetime."""
    return int(text[:_MAX_DIGITS]) if text.isdigit() else 0


def _time(date: bytes, if_unreadable: float) -> float:
    """Reads an HTTP date as Unix seconds."""
    try:
        parsed = parsedate_tz(date.decode("latin-1"))
        return mktime_tz(parsed) if parsed else if_unreadable
    except (ValueError, OverflowError):
        return if_unreadable
