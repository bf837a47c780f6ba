"""A BentoML service that takes a file, JSON, a list, and OpenAI's upload of audio.

It runs in BentoML's environment. Each input that it is given adds a line to `$INPUTS_FILE`.
"""

import hashlib
import os
import time
from pathlib import Path

import bentoml


def record(*inputs):
    with open(os.environ["INPUTS_FILE"], "a") as file:
        file.writelines(f"{each}\n" for each in inputs)


def digest_of(file):
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    record(digest)
    return digest


@bentoml.service(workers=1)
class Models:
    @bentoml.api
    def classify(self, image: Path) -> dict:
        return {"label": digest_of(image)}

    @bentoml.api
    def score(self, text: str, request_id: str) -> dict:
        began = time.perf_counter()
        record(text)
        took_ms = (time.perf_counter() - began) * 1000
        return {"request_id": request_id, "score": len(text), "took_ms": took_ms}

    @bentoml.api(batchable=True)
    def encode(self, texts: list[str]) -> list[list[int]]:
        record(*texts)
        return [list(text.encode()) for text in texts]

    @bentoml.api(route="/v1/audio/transcriptions")
    def transcribe(self, file: Path, model: str) -> dict:
        return {"text": f"{model} heard {digest_of(file)}"}
