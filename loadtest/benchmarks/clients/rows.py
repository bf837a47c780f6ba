"""The rows of the table: what is sent, what becomes of it, and how the gateway is set up."""

from dataclasses import dataclass, replace

from loadtest.benchmarks.clients.calls import (
    Call,
    Chat,
    Embeddings,
    Grpc,
    Infer,
    Json,
    Opaque,
    Rest,
)

# What becomes of a call, as the gateway's metrics name it.
HIT, PARTIAL, MISS, BYPASS = "hit", "partial", "miss", "bypass"
# How the gateway is set up.
PLAIN, TLS, REDIS = "", "TLS", "Redis"
TRACING_FEW, TRACING_ALL = "tracing 1%", "tracing every call"

_IMAGE = 3 * 224 * 224
_FEW = 16
"""How many different calls a row goes round if they are large or slow."""


@dataclass(frozen=True)
class Row:
    name: str
    call: Call
    outcome: str = HIT
    inputs: int = 250
    """How many different calls the hits go round."""
    setup: str = PLAIN
    users: bool = False
    """Whether each of those calls has a credential of its own."""
    in_flight: int | None = None
    """By default, the client's usual number."""

    @property
    def label(self):
        return ", ".join(filter(None, [self.name, self.outcome, self.setup]))

    @property
    def is_kserve(self):
        return isinstance(self.call, Infer)

    @property
    def cached_inputs(self):
        """How many of a call's inputs the gateway already holds."""
        return {HIT: self.call.batch, PARTIAL: self.call.batch // 2}.get(self.outcome, 0)


def _rows(name, call, **options):
    """A hit and a miss, and for a batch a partial hit too."""
    outcomes = (HIT, PARTIAL, MISS) if call.batch > 1 else (HIT, MISS)
    return [Row(name, call, outcome, **options) for outcome in outcomes]


def _set_up(setup, *rows):
    return [replace(row, setup=setup) for row in rows]


def _for_users(row):
    return replace(row, name=f"{row.name}, 1,000 users", inputs=1000, users=True)


def _alone(row):
    return replace(row, name=f"{row.name}, one at a time", in_flight=1)


_RAW, _RAW_MISS = _rows("gRPC raw 3 KB", Grpc())
_OPENAI, _OPENAI_MISS = _rows("embeddings 1 as base64", Embeddings(base64=True))

ROWS = [
    _RAW,
    _RAW_MISS,
    *_rows("gRPC raw 602 KB", Grpc(floats=_IMAGE), inputs=_FEW),
    *_rows("gRPC raw 32 rows", Grpc(batch=32), inputs=_FEW),
    *_rows("gRPC typed 3 KB", Grpc(typed=True)),
    *_rows("gRPC typed 602 KB", Grpc(typed=True, floats=_IMAGE), inputs=_FEW),
    Row("gRPC typed 32 rows", Grpc(typed=True, batch=32), PARTIAL, inputs=_FEW),
    *_rows("gRPC stream 3 KB", Grpc(streamed=True)),
    Row("gRPC stream 602 KB", Grpc(streamed=True, floats=_IMAGE), inputs=_FEW),
    Row("gRPC raw 3 KB with gzip", Grpc(gzip=True)),
    Row("gRPC raw 2,000 shapes", Grpc(shapes=True, floats=2000), inputs=2000),
    *_rows("REST JSON 3 KB", Rest()),
    Row("REST JSON 3 KB with gzip", Rest(gzip=True)),
    Row("REST JSON 602 KB", Rest(floats=_IMAGE), inputs=_FEW),
    Row("REST JSON 32 rows", Rest(batch=32), PARTIAL, inputs=_FEW),
    Row("REST binary 3 KB", Rest(binary=True)),
    *_rows("opaque 3 KB", Opaque()),
    *_rows("opaque 602 KB", Opaque(size=4 * _IMAGE), inputs=_FEW),
    *_rows("multipart 3 KB", Opaque(multipart=True)),
    *_rows("multipart 602 KB", Opaque(multipart=True, size=4 * _IMAGE), inputs=_FEW),
    *_rows("JSON route 1 text", Json()),
    *_rows("JSON route 32 texts", Json(batch=32), inputs=_FEW),
    *_rows("embeddings 1 as floats", Embeddings()),
    *_rows("embeddings 32 as floats", Embeddings(batch=32), inputs=_FEW),
    _OPENAI,
    _OPENAI_MISS,
    *_rows("embeddings 32 as base64", Embeddings(base64=True, batch=32), inputs=_FEW),
    *_rows("chat 4 KB", Chat()),
    *_rows("chat 128 KB", Chat(chars=128 << 10), inputs=_FEW),
    *_rows("chat stream", Chat(streamed=True), inputs=_FEW),
    Row("chat 4 KB", Chat(sampled=True), BYPASS),
    *map(_for_users, (_RAW, _OPENAI)),
    _alone(_RAW),
    *_set_up(TLS, _RAW, _OPENAI, _OPENAI_MISS),
    *_set_up(TRACING_FEW, _RAW),
    *_set_up(TRACING_ALL, _OPENAI),
    *_set_up(REDIS, _RAW, _OPENAI, _OPENAI_MISS),
]


def matching(texts):
    """For each text, the row with that label, or else all whose labels contain it. None: all."""
    chosen = set()
    for text in texts:
        found = [row for row in ROWS if text.lower() in row.label.lower()]
        if not found:
            labels = "".join(f"\n  {row.label}" for row in ROWS)
            raise ValueError(f"no row's label contains {text!r}. They are:{labels}")
        chosen.update([row for row in found if text.lower() == row.label.lower()] or found)
    return [row for row in ROWS if row in chosen or not texts]
