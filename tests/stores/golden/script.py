"""What release 5d15cc2 was configured with, and the calls, purges and pins that it was sent.

Its stores are in `release-5d15cc2/`. They hold only what is listed here, so a change to a setting
or a call needs them written again, by `write_release.py`.
"""

from tests.stores.golden.calls import Embeddings, Grpc, Post, Rest, Rows
from tests.stores.golden.servers import CACHE_CONTROL, SAYS_NOTHING, UPSTREAMS

_RULE = {"ttl": "1h", "verify_every": "never"}
TRITON_SETTINGS = {
    "tenant_header": "x-org",
    "models": [{"match": "rows", "rows": True, **_RULE}, {"match": "*", **_RULE}],
}
"""The part of `SETTINGS` that names no upstream. It covers the Triton-kind server's models."""
SETTINGS = TRITON_SETTINGS | {
    "upstreams": UPSTREAMS,
    "models": [{"match": "k", "upstream": "classic", **_RULE}, *TRITON_SETTINGS["models"]],
    "routes": [
        {"path": "/named", "name": "named", "upstream": "web"},
        {"path": "/unnamed", "upstream": "web"},
        {"path": "/embed", "name": "embed", "upstream": "web", "api": "openai-embeddings"},
        {"path": "/pinned-route", "name": "pinned-route", "upstream": "web"},
    ],
}

TENANT_A, TENANT_B = (("x-org", "a"),), (("x-org", "b"),)
PURGED_WEIGHTS = b"w0:"
"""The weights that gave every answer that the release purged. All others are from `WEIGHTS`."""


def _one_for_each_model(word, rows, headers=()):
    """A call to each model and route but those of the pins. No two have the same answer."""
    return [
        Grpc("m", b"m %b;" % word, headers),
        Rows("rows", rows, headers),
        Grpc("k", b"k %b;" % word, headers),
        Post("named", b"named %b;" % word, headers),
        Post("/unnamed", b"unnamed %b;" % word, headers),
        Embeddings("embed", b"first-%b; second-%b;" % (word, word), headers),
    ]


PLAIN = _one_for_each_model(b"plain", b"AB")
"""One call to each model. A test sends these first, to pass the check after a restart."""
KEYED = _one_for_each_model(b"keyed", b"CD", (("x-team", "blue"),))
REST_ON_TRITON = [Rest("m", b"over REST;"), Rest("m", b"keyed over REST;", (("x-team", "blue"),))]
REST_ON_KSERVE = [Rest("k", b"translated;")]
WITH_A_CREDENTIAL = Grpc("m", b"private;", (("authorization", "Bearer not-a-secret"),))

OF_TENANT_B = _one_for_each_model(b"of-b", b"EF", TENANT_B)
OF_TENANT_A_PURGED = _one_for_each_model(b"of-a-purged", b"GH", TENANT_A)
"""Stored, and then retired by `purge --tenant a`."""
OF_TENANT_A_RENEWED = _one_for_each_model(b"of-a-renewed", b"IJ", TENANT_A)
"""Stored, retired by that same purge, and stored again."""
REQUESTS_PURGED = _one_for_each_model(b"purged", b"KL")
"""Stored, and then each retired by `purge --request`."""
REQUESTS_RENEWED = _one_for_each_model(b"renewed", b"MN")
"""Stored, each retired by `purge --request`, and stored again."""

# Pins have a model and a route to themselves, as a gateway fetches them at a time of its choosing.
PINS = [Grpc("pinned", b"pin;"), Post("pinned-route", b"route pin;", (("x-team", "blue"),))]

SAYS_NO_CACHE, SAYS_MAX_AGE_1 = (Post("named", body) for body in CACHE_CONTROL)
EMPTY_200 = Post("named", SAYS_NOTHING)
NOT_TO_BE_BELIEVED = [SAYS_NO_CACHE, SAYS_MAX_AGE_1, EMPTY_200]
"""Calls whose responses the release kept for the whole TTL, though it should not have."""

RENEWED = OF_TENANT_A_RENEWED + REQUESTS_RENEWED
PURGED = OF_TENANT_A_PURGED + REQUESTS_PURGED
"""The calls that must miss."""
STORED = PLAIN + KEYED + REST_ON_TRITON + OF_TENANT_B + RENEWED
"""The calls that must hit under `SETTINGS`, with the answers of `WEIGHTS`."""
