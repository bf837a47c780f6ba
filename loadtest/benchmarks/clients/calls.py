"""The calls of the table. Each builds a request from a key for each of its inputs, and an id."""

import struct
from dataclasses import dataclass
from functools import cache, cached_property

import aiohttp
import numpy as np
import orjson

from infercache_protos import inference
from loadtest.benchmarks.clients import upstream

WHOLE, BY_ROWS = "whole", "by-rows"
"""The KServe models, named for how the gateway caches their batches."""

_JSON = {"Content-Type": "application/json"}
_SENTENCE = "How long does a transfer from my other bank take to show up? "


def _text(chars, key):
    return f"{_SENTENCE * (chars // len(_SENTENCE))}{key}"


@cache
def _openai_headers():
    import openai

    with openai.OpenAI(api_key="sk-" + "k" * 48) as client:
        headers = {**client.default_headers, **client.auth_headers}
    per_call = {"X-Stainless-Retry-Count": "0", "X-Stainless-Read-Timeout": "600"}
    return {name: value for name, value in headers.items() if isinstance(value, str)} | per_call


@dataclass(frozen=True, kw_only=True)
class Call:
    batch: int = 1
    """How many inputs it has."""


@dataclass(frozen=True, kw_only=True)
class Infer(Call):
    """A KServe inference on rows of FP32, each of which ends with its key."""

    floats: int = 768
    gzip: bool = False
    """Over gRPC the request is compressed, and over REST the reply."""

    @property
    def model(self):
        return BY_ROWS if self.batch > 1 else WHOLE

    @cached_property
    def _start(self):
        """What every row has before its key."""
        return np.random.default_rng(0).random(self.floats - 1, np.float32)

    def _raw(self, keys, floats):
        start = self._start[: floats - 1].tobytes()
        return b"".join(start + struct.pack("<f", key) for key in keys)


@dataclass(frozen=True, kw_only=True)
class Grpc(Infer):
    typed: bool = False
    streamed: bool = False
    shapes: bool = False
    """Whether the key also sets a row's length, from 1 to `floats`."""

    @cached_property
    def _typed_start(self):
        return inference.InferTensorContents(fp32_contents=self._start.tolist())

    def request(self, keys, id):
        floats = 1 + keys[0] % self.floats if self.shapes else self.floats
        request = inference.ModelInferRequest(model_name=self.model, id=id)
        tensor = request.inputs.add(name="input", datatype="FP32", shape=[len(keys), floats])
        if self.typed:
            for key in keys:
                tensor.contents.MergeFrom(self._typed_start)
                tensor.contents.fp32_contents.append(key)
        else:
            request.raw_input_contents.append(self._raw(keys, floats))
        return request


# The requests of the calls below are a path, headers and a body.


@dataclass(frozen=True, kw_only=True)
class Rest(Infer):
    binary: bool = False

    @cached_property
    def _json_start(self):
        return orjson.dumps(self._start.tolist())[1:-1]

    def request(self, keys, id):
        headers = {"Accept-Encoding": "gzip" if self.gzip else "identity"}
        tensor = {"name": "input", "shape": [len(keys), self.floats], "datatype": "FP32"}
        fields = {"id": id, "inputs": [tensor]}
        if self.binary:
            raw = self._raw(keys, self.floats)
            tensor["parameters"] = {"binary_data_size": len(raw)}
            text = orjson.dumps(fields | {"parameters": {"binary_data_output": True}})
            headers["Inference-Header-Content-Length"] = str(len(text))
            body = text + raw
        else:
            rows = b",".join(b"%b,%d.0" % (self._json_start, key) for key in keys)
            tensor["data"] = orjson.Fragment(b"[%b]" % rows)
            headers |= _JSON
            body = orjson.dumps(fields)
        return f"/v2/models/{self.model}/infer", headers, body


@dataclass(frozen=True, kw_only=True)
class Opaque(Call):
    size: int = 3072
    multipart: bool = False
    """Whether the bytes are a file of a form, for which aiohttp draws a new boundary each time."""

    @cached_property
    def _start(self):
        return np.random.default_rng(0).bytes(self.size - 8)

    def request(self, keys, id):
        body = self._start + struct.pack("<Q", *keys)
        if self.multipart:
            file, body = body, aiohttp.FormData({"top_k": "5"})
            body.add_field("file", file, filename="photo.jpg", content_type="image/jpeg")
        return upstream.OPAQUE, {"X-Request-Id": id}, body


@dataclass(frozen=True, kw_only=True)
class Json(Call):
    """Texts for a JSON route that ignores the id. A batch is cached element by element."""

    chars: int = 256

    def request(self, keys, id):
        fields = {"request_id": id, "instances": [_text(self.chars, key) for key in keys]}
        path = upstream.JSON_LIST if self.batch > 1 else upstream.JSON
        return path, _JSON, orjson.dumps(fields)


@dataclass(frozen=True, kw_only=True)
class Embeddings(Call):
    base64: bool = False
    """Whether it is sent as the `openai` client sends it, with that client's headers too."""

    def request(self, keys, id):
        fields = {"input": [_text(128, key) for key in keys], "model": upstream.MODEL}
        headers = _JSON
        if self.base64:
            fields["encoding_format"], headers = "base64", _openai_headers()
        return upstream.EMBEDDINGS, headers | {"X-Request-Id": id}, orjson.dumps(fields)


@dataclass(frozen=True, kw_only=True)
class Chat(Call):
    """A system prompt and a question, with the `openai` client's headers."""

    chars: int = 4096
    streamed: bool = False
    sampled: bool = False

    def request(self, keys, id):
        messages = [
            {"role": "system", "content": _text(self.chars, "")},
            {"role": "user", "content": _text(128, *keys)},
        ]
        fields = {"messages": messages, "model": upstream.MODEL, "temperature": int(self.sampled)}
        if self.streamed:
            fields["stream"] = True
        return upstream.CHAT, _openai_headers() | {"X-Request-Id": id}, orjson.dumps(fields)
