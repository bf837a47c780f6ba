"""What a sweep sends: a few requests that repeat, and new ones that no cache has seen."""

import random
import secrets
from itertools import cycle, islice

from infercache.errors import ConfigError
from infercache.files.request_stream import read_requests
from infercache_protos import inference

NONCE = "loadtest_nonce"
MAX_REQUESTS = 256
_FRAME_HEADER = 5


class Traffic:
    """`vary` turns a serialised request into one that was never sent, in this run or another."""

    def __init__(self, messages, vary):
        self.messages = messages
        self._vary = vary
        self._repeats, self._bases = cycle(messages), cycle(messages)

    def repeated(self):
        return next(self._repeats)

    def fresh(self):
        return self._vary(next(self._bases))


def _with_new_tail(message):
    # Hex digits are valid both as text and as floats.
    stamp = secrets.token_hex(8).encode()
    return message[: -len(stamp)] + stamp


def _with_nonce(message):
    # Any change to an unknown model's tensors could make them invalid. Messages merge when joined.
    nonce = inference.ModelInferRequest(parameters={NONCE: {"string_param": secrets.token_hex(8)}})
    return message + nonce.SerializeToString()


def from_payload(payload):
    return Traffic([payload.frame[_FRAME_HEADER:]], _with_new_tail)


def from_file(path):
    """The first requests of a file such as `infercache warm` takes. Raises ConfigError."""
    messages = []
    with open(path, "rb") as stream:
        for record in islice(read_requests(str(path), stream), MAX_REQUESTS):
            if record.request is None:
                raise ConfigError(record.problem)
            messages.append(record.request.SerializeToString())
    if not messages:
        raise ConfigError(f"{path}: holds no request; add one")
    return Traffic(messages, _with_nonce)


def schedule(calls, rate, hit_ratio):
    """Seeded Poisson arrivals, as (seconds from the start, whether the call repeats)."""
    chance = random.Random(0)
    times = sorted(chance.uniform(0, calls / rate) for _ in range(calls))
    repeats = set(chance.sample(range(calls), round(calls * hit_ratio)))
    return [(at, index in repeats) for index, at in enumerate(times)]
