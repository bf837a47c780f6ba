"""The fields in which well-known servers say how a call went, and not what its answer is.

A server is known by the shape of its response, never by one field's name: for another service,
`total_duration` or `timings` may be the very answer.
"""

from typing import Any

_OF_ANY_OBJECT = ("id", "created")
_OLLAMA = (
    "created_at",
    "total_duration",
    "load_duration",
    "prompt_eval_duration",
    "eval_duration",
    "prompt_eval_cached_count",
)
_LLAMA_CPP = ("timings", "id_slot", "tokens_cached", "usage.prompt_tokens_details.cached_tokens")
_SGLANG = (
    "meta_info.id",
    "meta_info.e2e_latency",
    "meta_info.response_sent_to_client_ts",
    "meta_info.cached_tokens",
)


def timing_fields(document: Any) -> frozenset[str]:
    """Returns the dotted paths of the fields that differ from call to call in such a response."""
    if isinstance(document, list):  # a batch, or the lines of a stream, whose last has the timings
        return frozenset(_of_its_server(document[-1]) if document else ())
    return frozenset((*_OF_ANY_OBJECT, *_of_its_server(document)))


def _of_its_server(response: Any) -> tuple[str, ...]:
    if _has(response, "model", "created_at", "done") or _has(response, "model", "embeddings"):
        return _OLLAMA
    if _has(response, "timings") and _has(response["timings"], "prompt_ms", "predicted_ms"):
        return _LLAMA_CPP
    if _has(response, "meta_info") and _has(response["meta_info"], "prompt_tokens", "e2e_latency"):
        return _SGLANG
    return ()


def _has(value: Any, *names: str) -> bool:
    return isinstance(value, dict) and all(name in value for name in names)
