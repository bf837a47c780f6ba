"""Banking77 as MiniLM embeddings, and a classifier trained on them for Triton to serve."""

import csv
from pathlib import Path

import click
import numpy as np
from tritonclient.grpc import InferenceServerClient
from xxhash import xxh3_64_hexdigest

from loadtest.studies.minilm_model import embed, minilm_triton
from loadtest.testbed.triton import Model, Triton

OUT = Path(__file__).parents[1] / "out"
NAME = "intent"
_BATCH = 64

_CONFIG = """
max_batch_size: 64
dynamic_batching {}
input { name: "embedding" data_type: TYPE_FP32 dims: [384] }
output { name: "intent" data_type: TYPE_INT64 dims: [1] }
"""

_SOURCE = """
import os

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, _arguments):
        self.weights = np.load(os.environ["INTENT_WEIGHTS"])

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        embeddings = triton.get_input_tensor_by_name(request, "embedding").as_numpy()
        intents = (embeddings @ self.weights).argmax(axis=1)[:, None]
        return triton.InferenceResponse([triton.Tensor("intent", intents)])
"""


def read_queries(folder, split):
    """The texts of one file, and their labels."""
    path = Path(folder) / f"banking77_{split}.csv"
    try:
        with path.open(encoding="utf-8", newline="") as lines:
            rows = [(row["text"], row["category"]) for row in csv.DictReader(lines)]
    except (OSError, KeyError, UnicodeDecodeError):
        rows = []
    if not rows:
        raise click.UsageError(f"{path} must be a CSV file with the columns text and category")
    return [text for text, _ in rows], [label for _, label in rows]


def embeddings_path(texts):
    return OUT / f"minilm-{xxh3_64_hexdigest(repr(texts).encode())}.npy"


def embeddings_of(texts):
    """They take a minute or so, and are kept for the next run."""
    path = embeddings_path(texts)
    if not path.exists():
        with minilm_triton() as triton, InferenceServerClient(triton.address) as client:
            batches = [texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH)]
            vectors = [embed(client, batch).as_numpy("embedding") for batch in batches]
        OUT.mkdir(exist_ok=True)
        np.save(path, np.concatenate(vectors))
    return np.load(path)


def classifier_triton(vectors, labels):
    """A Triton, not yet started, with a softmax regression fitted to these rows."""
    wanted = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    weights = np.zeros((vectors.shape[1], wanted.shape[1]), np.float32)
    momentum = np.zeros_like(weights)
    for _ in range(200):
        scores = vectors @ weights
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        momentum = 0.9 * momentum + vectors.T @ (shares - wanted) / len(vectors) + 1e-5 * weights
        weights -= 20 * momentum
    path = OUT / "intent-weights.npy"
    np.save(path, weights)
    env = {"INTENT_WEIGHTS": str(path.resolve()), "OPENBLAS_NUM_THREADS": "1"}
    return Triton([Model(NAME, _CONFIG, _SOURCE)], env=env)
