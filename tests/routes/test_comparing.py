"""Which differences between two JSON responses count, and which fields are named for them."""

import json

import pytest

from infercache.apis.compare_json import same_json
from infercache.cache.comparison import Comparison
from infercache.config.reuse import Tolerance


def differing(respond, ignored=()):
    """Compares `respond(1)` with `respond(2)`, and returns the fields that are named."""
    texts = [respond(n) for n in (1, 2)]
    first, second = ((t if isinstance(t, str) else json.dumps(t)).encode() for t in texts)
    comparison = Comparison(Tolerance(), frozenset(ignored))
    assert same_json(first, second, comparison) == (not comparison.differing)
    return comparison.differing


def ollama_embed(n):
    return {"model": "m", "embeddings": [[0.5]], "total_duration": n, "load_duration": n}


def ollama_generate(n, **more):
    durations = {f"{part}_duration": n for part in ("total", "load", "prompt_eval", "eval")}
    return {"model": "m", "created_at": f"T{n}", "response": "", "done": True, **durations, **more}


def ollama_stream(n):
    piece = {"model": "m", "created_at": f"T{n}", "response": "a", "done": False}
    return f"{json.dumps(piece)}\n{json.dumps(ollama_generate(n))}\n"


def llama_cpp(n):
    timings = {"prompt_n": n, "prompt_ms": n / 3, "predicted_ms": n / 7}
    return {"content": "a", "id_slot": n, "tokens_cached": n, "timings": timings}


def sglang(n):
    return [{"text": "a", "meta_info": {"id": str(n), "prompt_tokens": 3, "e2e_latency": n / 3}}]


@pytest.mark.parametrize(
    "respond", [ollama_embed, ollama_generate, ollama_stream, llama_cpp, sglang]
)
def test_the_timings_of_well_known_servers_are_skipped(respond):
    assert differing(respond) == []


@pytest.mark.parametrize(
    ("respond", "named"),
    [
        (lambda n: {"model": "whisper", "total_duration": n}, ["total_duration"]),
        (lambda n: {"author": "a", "created_at": f"T{n}"}, ["created_at"]),
        (lambda n: {"timings": [{"word": "a", "start": n / 2}]}, ["timings.start"]),
        (lambda n: [{"id": n}], ["id"]),
        (lambda n: ollama_generate(n, response=str(n)), ["response"]),
        (lambda n: ollama_embed(n) | {"embeddings": [[n / 2]]}, ["embeddings"]),
        (lambda n: {"y": 1 + n / 1e9, "ms": n / 2, "at": {"host": str(n)}}, ["at.host", "ms"]),
        (lambda n: {"y": 1, **({"note": None} if n == 2 else {})}, ["note"]),
        (lambda n: [0] * n, [""]),
        (lambda n: {"id": n, "y": n}, ["y", ""]),
    ],
)
def test_a_field_that_could_be_an_answer_is_compared_and_named(respond, named):
    assert differing(respond) == named


def test_an_ignored_path_passes_through_lists_and_hides_nothing_else():
    def respond(n):
        return {"items": [{"meta": {"ms": n}, "ms": n}, {"meta": {}}], "debug": {str(n): n}}

    assert differing(respond, ["items.meta.ms", "debug", "ms"]) == ["items.ms"]


def test_a_difference_past_the_fields_that_are_named_still_counts():
    def respond(n):
        return {f"f{at}": 1 + n / 1e9 for at in range(100)} | {"last": n / 2}

    assert differing(respond) == [""]
