"""Who a call is from, as far as its credentials show. The gateway never judges them itself."""

import base64
import math
import re
from hashlib import sha256
from typing import Final

import orjson

from infercache.protocol.digest import length_prefixed

_JWT: Final = re.compile(rb"(?<![\w-])e[\w-]++\.(e[\w-]++)\.")
"""The start of a JSON Web Token, with its claims as the group. JSON in base64 begins with `e`."""
_MOST_READ: Final = 8
"""The most tokens of one call that are decoded."""


def mark_of(*parts: bytes | str) -> int:
    """Hashes parts to a 60-bit number, their mark. Nobody can choose parts with another's mark."""
    return int.from_bytes(sha256(length_prefixed(*parts)).digest()[:8]) >> 4


class Caller:
    """The credentials of a call, as marks that hold none of their text."""

    def __init__(
        self, credentials: list[tuple[bytes, bytes]], headers: list[tuple[bytes, bytes]]
    ) -> None:
        """Hashes a call's credentials or, if it has none, all of its keyed `headers`."""
        self.has_credentials = bool(credentials)
        self.mark = mark_of(*[part for header in credentials or headers for part in header])
        """One mark for all the credentials, as the upstream accepts them together."""
        tokens = [mark_of(*each) for each in credentials if each[0] == b"authorization"]
        self.refusal_marks = list({self.mark, *tokens[:1]})
        """The marks that a refusal counts against. A token is refused whatever comes with it."""
        self.expires = _earliest_expiry(b" ".join([value for _, value in credentials]))


def _earliest_expiry(text: bytes) -> float:
    """Returns the earliest `exp` of the JWTs in a text, in Unix seconds, or else infinity."""
    earliest = math.inf
    for claims in _JWT.findall(text)[:_MOST_READ]:
        try:
            expires = orjson.loads(base64.urlsafe_b64decode(claims + b"==")).get("exp", math.inf)
            earliest = min(earliest, float(expires))
        except (ValueError, TypeError, AttributeError):
            continue
    return earliest
