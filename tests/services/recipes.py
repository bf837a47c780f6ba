"""Reads the manual's table of recipes, and says how to call the server of each row."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

import requests
import yaml

from tests.docs.manual import ROOT

_ROW = re.compile(r"(?m)^\| (.+?) \|.*?`(\{.*\})` \|")
RECIPES = {
    name: yaml.safe_load(text)
    for name, text in _ROW.findall((ROOT / "docs/recipes.md").read_text())
}
"""Each row's route, or for Triton its rule, by the row's first cell."""

TRITON = "Triton, calls on a gRPC stream"
_OPENAI_EMBEDDINGS = "OpenAI-style embeddings: llama.cpp, Ollama, TEI, vLLM"
_OPENAI_CHAT = "OpenAI-style chat: llama.cpp, Ollama, vLLM"
_serial = itertools.count(1000)


def unseen():
    """Returns a number that no other test has sent, so that tests can share gateways."""
    return next(_serial)


@dataclass(frozen=True)
class Case:
    """A recipe, a server to try it on, and the calls that the server takes."""

    recipe: str
    server: str
    path: str
    request: Callable[..., dict]
    """Makes the arguments of `requests` from a number, or from several if it takes a list."""
    varying: tuple[str, ...] = ()
    """The response's fields that differ between two direct calls."""
    method: str = "POST"

    @property
    def route(self):
        return RECIPES[self.recipe]

    def send(self, server, *numbers):
        return self.send_request(server, **self.request(*numbers))

    def send_request(self, server, **request):
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(self.method, server.url + self.path, timeout=60, **request)
        assert response.status_code == 200, response.text
        return response

    def answer_in(self, response):
        """Returns what must be the same with and without the gateway."""
        body = response.json()
        if self.varying:
            body = {name: None if name in self.varying else body[name] for name in body}
        return response.headers.get("content-type"), body


def _texts(field, **others):
    return lambda *numbers: {"json": {**others, field: [str(number) for number in numbers]}}


def _instances(*numbers):
    return {"json": {"instances": numbers}}


def _upload(field, **others):
    return lambda number: {"files": {field: ("input.bin", str(number))}, "data": others}


def _raw(number):
    return {"data": str(number)}


def _chat(number):
    messages = [{"role": "user", "content": f"w{number % 200}"}]
    return {"json": {"model": "llm", "messages": messages, "temperature": 0, "max_tokens": 8}}


_embeddings = _texts("input", model="embedder")

CASES = {
    "bentoml-file": Case("BentoML, a file", "bentoml", "/classify", _upload("image")),
    "bentoml-json": Case(
        "BentoML, JSON with an id and a timing",
        "bentoml",
        "/score",
        lambda number: {"json": {"text": str(number), "request_id": f"call-{unseen()}"}},
        varying=("request_id", "took_ms"),
    ),
    "bentoml-list": Case("BentoML, a batchable list", "bentoml", "/encode", _texts("texts")),
    "kserve": Case("KServe v1", "kserve", "/v1/models/double:predict", _instances),
    "mosec": Case("mosec", "mosec", "/inference", lambda number: {"json": {"x": [number]}}),
    "ollama": Case(
        "Ollama, its own embeddings",
        "ollama",
        "/api/embed",
        _embeddings,
        varying=("total_duration", "load_duration"),
    ),
    "llama-embeddings": Case(_OPENAI_EMBEDDINGS, "llama-embedder", "/v1/embeddings", _embeddings),
    "ollama-embeddings": Case(_OPENAI_EMBEDDINGS, "ollama", "/v1/embeddings", _embeddings),
    "llama-chat": Case(
        _OPENAI_CHAT,
        "llama-chat",
        "/v1/chat/completions",
        _chat,
        varying=("id", "created", "timings", "usage"),
    ),
    "ollama-chat": Case(
        _OPENAI_CHAT, "ollama", "/v1/chat/completions", _chat, varying=("id", "created")
    ),
    "openai-upload": Case(
        "OpenAI-style uploads",
        "bentoml",
        "/v1/audio/transcriptions",
        _upload("file", model="whisper"),
    ),
    "tei": Case("TEI, its own embeddings", "stand-ins", "/embed", _texts("inputs")),
    "tensorflow": Case(
        "TensorFlow Serving, over REST", "stand-ins", "/v1/models/m/versions/1:predict", _instances
    ),
    "torchserve-post": Case("TorchServe", "torchserve", "/predictions/sum", _raw),
    "torchserve-put": Case("TorchServe", "torchserve", "/predictions/sum", _raw, method="PUT"),
    "torchserve-form": Case("TorchServe", "torchserve", "/predictions/sum", _upload("data")),
}
