"""The scripted servers that answered a release, at the addresses where it found them."""

import asyncio
import contextlib
import errno
import json
import socket
from collections import Counter

from aiohttp import web

from infercache_protos import inference
from tests.rest.http_server import HttpServer
from tests.support.scripted import ScriptedModel, ScriptedUpstream

# A stored catalog holds its upstream's addresses, and an unnamed route's keys hold its urls. So
# these never change. No other test uses this host, or ports this low.
HOST = "127.0.0.23"
TRITON_PORT, KSERVE_PORT, WEB_PORT = 9231, 9232, 9233
UPSTREAMS = {
    "default": {"addresses": [f"{HOST}:{TRITON_PORT}"]},
    "classic": {"addresses": [f"{HOST}:{KSERVE_PORT}"]},
    "web": {"urls": [f"http://{HOST}:{WEB_PORT}"]},
}
WEIGHTS = b"w1:"
CACHE_CONTROL = {b"says no-cache": "no-cache", b"says max-age=1": "max-age=1"}
"""The bodies that an opaque route answers with a `Cache-Control` header, and its value."""
SAYS_NOTHING = b"says nothing"
"""The body that an opaque route answers with an empty 200."""


def row_by_row(request, weights):
    """Each byte is a row, and is answered with the weights and itself."""
    rows = request.raw_input_contents[0]
    data = b"".join(weights + bytes([row]) for row in rows)
    reply = inference.ModelInferResponse(raw_output_contents=[data])
    reply.outputs.add(name="y", datatype="UINT8", shape=[len(rows), len(weights) + 1])
    return reply


def model_server(models=("m",), **where):
    """A Triton-kind server with `models`, and the model `rows`, which takes batches."""
    server = ScriptedUpstream(models, **where)
    server.models["rows"] = ScriptedModel(config={"max_batch_size": 8}, compute=row_by_row)
    return server


class Servers(contextlib.AsyncExitStack):
    """The three `UPSTREAMS`, as `triton`, `kserve` and `web`. `async with` runs them.

    `served` is the count of successes that each of Triton's models starts with. The default is
    above any that a release saved, because a gateway takes a lower count for a reload.
    """

    def __init__(self, served=1000):
        super().__init__()
        self.triton = model_server(["m", "pinned"], host=HOST, port=TRITON_PORT)
        for model in self.triton.models.values():
            model.successes["1"] = served
        self.kserve = ScriptedUpstream(["k"], kind="kserve", host=HOST, port=KSERVE_PORT)
        self.web = HttpServer(host=HOST, port=WEB_PORT)
        self.web.handler = self._answer_post
        self._posts = Counter()
        self.set_weights(WEIGHTS)

    def set_weights(self, weights):
        """Changes every answer from now on, with no sign of a reload."""
        self._weights = self.triton.weights = self.kserve.weights = weights

    def inferences(self, model):
        """How many inferences a model or a route has been sent."""
        calls = self.triton.inferences + self.kserve.inferences
        names = [inference.ModelInferRequest.FromString(call.message).model_name for call in calls]
        return names.count(model) + self._posts["/" + model.removeprefix("/")]

    async def _answer_post(self, request):
        if request.method != "POST":
            return web.Response(status=404)
        self._posts[request.path] += 1
        body = await request.content.read()
        if request.path == "/embed":
            return web.json_response(self._embeddings(json.loads(body)["input"]))
        headers = {"content-type": "text/x-answer"}
        if body in CACHE_CONTROL:
            headers["cache-control"] = CACHE_CONTROL[body]
        answer = b"" if body == SAYS_NOTHING else self._weights + body
        return web.Response(body=answer, headers=headers)

    def _embeddings(self, texts):
        answers = [self._weights.decode() + text for text in texts]
        data = [
            {"index": index, "embedding": [ord(answer[1]) / 4, len(answer) / 4], "of": answer}
            for index, answer in enumerate(answers)
        ]
        return {"model": "embedder", "data": data, "usage": {"total_tokens": len(texts)}}

    async def __aenter__(self):
        try:
            await _claim_the_host(self.enter_context(socket.socket(socket.AF_UNIX)))
            for server in (self.triton, self.kserve, self.web):
                await self.enter_async_context(server)
        except BaseException:
            await self.aclose()
            raise
        return self


async def _claim_the_host(claim):
    """Waits until no other test run on this machine uses `HOST`, and holds it while `claim` lives.

    An abstract socket's name has one owner, and is freed however the process ends.
    """
    while True:
        try:
            return claim.bind(f"\0infercache-test-host-{HOST}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        await asyncio.sleep(0.01)
