"""Shadow mode reports what a route's batches would really gain, and changes no call."""

import json
import random

import pytest

from tests.routes.test_embeddings import embed, embedder  # noqa: F401
from tests.routes.test_json_batches import predict, service, start_with  # noqa: F401

WORDS = ["a", "A", "bb", "Bb", "ccc", "dddd", "e", "ff", "ggg", "hhhh", "i", "jj"]
_draw = random.Random(1)
TRAFFIC = [_draw.choices(WORDS, k=_draw.randint(1, 4)) for _ in range(12)]


@pytest.mark.parametrize("rule", [{}, {"normalize": {"text": ["casefold"]}}])
async def test_the_figure_is_the_real_hit_ratio_of_inputs(start, embedder, rule):  # noqa: F811
    shadowed = await start(models=[{"match": "embed", "cache": "shadow", **rule}])
    for inputs in TRAFFIC:
        answer = await embed(shadowed, inputs)
        assert answer.body == json.dumps(embedder.respond({"input": inputs})[1]).encode()
        assert (answer.status, answer.headers.get("infercache-via")) == ("bypass", None)
    assert embedder.bodies == [json.dumps({"input": inputs}).encode() for inputs in TRAFFIC]

    cached = await start(models=[{"match": "embed", "verify_every": "never", **rule}])
    for inputs in TRAFFIC:
        await embed(cached, inputs)
    trial, real = shadowed.counts("embed").shadow, cached.counts("embed")
    assert (trial.lookups, trial.hits) == (real.rows, real.rows_hit)
    assert trial.hits > trial.lookups / 2
    # This server's answers show their inputs' case, so normalising would change some.
    assert bool(trial.differed) == bool(rule)


async def test_the_figure_is_the_real_hit_ratio_of_a_json_batch(start_with, service):  # noqa: F811
    service.beside = lambda fields: {"request_id": fields["request_id"]}
    sent = [{"instances": each, "request_id": f"call-{at}"} for at, each in enumerate(TRAFFIC)]
    counts = []
    for rule in ({"verify_every": "never"}, {"cache": "shadow"}):
        rest = await start_with(models=[{"match": "m", **rule}], ignore_fields=["request_id"])
        service.bodies.clear()
        for fields in sent:
            assert (await predict(rest, **fields)).json == service.respond(fields)
        counts.append(rest.counts())
    assert service.bodies == [json.dumps(fields).encode() for fields in sent]
    real, trial = counts[0], counts[1].shadow
    assert (trial.lookups, trial.hits, trial.differed) == (real.rows, real.rows_hit, 0)
    assert trial.hits > trial.lookups / 2
