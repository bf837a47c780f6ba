"""Stands in for TensorFlow Serving and TEI, which PyPI, Debian and conda-forge do not have.

It follows TensorFlow Serving's REST reference, and the types and headers of TEI's `/embed`.
Usage: `stand_ins.py PORT`. Each input that it is given adds a line to `$INPUTS_FILE`.
"""

import json
import os
import sys
import time

from aiohttp import web


def record(inputs):
    with open(os.environ["INPUTS_FILE"], "a") as file:
        file.writelines(f"{each}\n" for each in inputs)


async def predict(request):
    """Rows come as `instances` and columns as `inputs`, whatever the content type says."""
    body = await request.json()
    asked, answered = ("instances", "predictions") if "instances" in body else ("inputs", "outputs")
    record(body[asked])
    values = json.dumps([x / 2 + 3 for x in body[asked]])
    return web.json_response(text=f'{{\n    "{answered}": {values}\n}}')


async def embed(request):
    """An input is a text or a list of token ids. One, or a list of them, gets a list of vectors."""
    began = time.perf_counter()
    inputs = (await request.json())["inputs"]
    is_single = isinstance(inputs, str) or isinstance(inputs[0], int)
    texts = [str(each) for each in ([inputs] if is_single else inputs)]
    record(texts)
    vectors = [[len(text) / 7, sum(text.encode()) / 7] for text in texts]
    headers = {
        "x-compute-characters": str(sum(map(len, texts))),
        "x-total-time": str(int((time.perf_counter() - began) * 1000)),
    }
    return web.json_response(text=json.dumps(vectors, separators=(",", ":")), headers=headers)


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/models/{model:.+}:predict", predict)
    app.router.add_post("/embed", embed)
    app.router.add_get("/health", lambda _: web.Response())
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
