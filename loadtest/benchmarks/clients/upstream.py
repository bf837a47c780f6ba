"""A cheap server for the table's routes, whose replies have a real size and form.

It takes the arguments of http_upstream.py.
"""

import base64
import random
import struct
import sys

import orjson
import uvloop

from loadtest.benchmarks import http_upstream

OPAQUE, JSON, JSON_LIST = "/inference", "/predict", "/v1/models/m:predict"
EMBEDDINGS, CHAT = "/v1/embeddings", "/v1/chat/completions"
MODEL = "m"
REPLY_FLOATS, EMBEDDING_FLOATS = 768, 1536

_FLOATS = [random.Random(seed).gauss(0, 0.03) for seed in range(EMBEDDING_FLOATS)]


def _spelt(floats):
    return orjson.Fragment(f"[{','.join(f'{value:.8g}' for value in floats)}]")


_OUTPUT = _spelt(_FLOATS[:REPLY_FLOATS])
_VECTORS = {
    "float": _spelt(_FLOATS),
    "base64": base64.b64encode(struct.pack(f"<{EMBEDDING_FLOATS}f", *_FLOATS)).decode(),
}


def _predictions(call):
    return {"predictions": [_OUTPUT] * len(call["instances"])}


def _embeddings(call):
    vector, count = _VECTORS[call.get("encoding_format", "float")], len(call["input"])
    data = [{"object": "embedding", "index": at, "embedding": vector} for at in range(count)]
    usage = {"prompt_tokens": 30 * count, "total_tokens": 30 * count}
    return {"object": "list", "data": data, "model": MODEL, "usage": usage}


def _completion(kind, finish_reason, **choice):
    choices = [{"index": 0, **choice, "finish_reason": finish_reason}]
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": MODEL, "choices": choices}


def _chat(_call):
    tokens = http_upstream.EVENTS
    message = {"role": "assistant", "content": "word " * tokens}
    usage = {"prompt_tokens": 1000, "completion_tokens": tokens, "total_tokens": 1000 + tokens}
    return _completion("chat.completion", "stop", message=message) | {"usage": usage}


def _chat_event(finish_reason):
    chunk = _completion("chat.completion.chunk", finish_reason, delta={"content": "word "})
    return b"data: %b\n\n" % orjson.dumps(chunk)


_TOKEN, _LAST_TOKEN = _chat_event(None), _chat_event("stop") + b"data: [DONE]\n\n"
_ANSWERS = {JSON: _predictions, JSON_LIST: _predictions, EMBEDDINGS: _embeddings, CHAT: _chat}


class _Connection(http_upstream.Connection):
    def answer(self, path, pieces):
        answer = _ANSWERS.get(path.decode())
        if answer is None:
            self.reply(orjson.dumps({"output": _OUTPUT}))
        elif (call := orjson.loads(b"".join(pieces))).get("stream"):
            self.stream(_TOKEN, _LAST_TOKEN)
        else:
            self.reply(orjson.dumps(answer(call)))


if __name__ == "__main__":
    uvloop.run(http_upstream.serve(_Connection, *sys.argv[1:]))
