"""A scripted LLM engine with OpenAI's chat API, and the requests that tests send it."""

import itertools
import json

from aiohttp import web

from tests.rest.http_server import HttpServer

CHAT = "/v1/chat/completions"


def chat(text="hi", **fields):
    """The fields of a greedy request. A field that is given as None is left out."""
    usual = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": text}]}
    return {name: value for name, value in (usual | fields).items() if value is not None}


def ask(rest, fields=None, headers=None, path=CHAT):
    body = fields if isinstance(fields, bytes) else json.dumps(fields or chat()).encode()
    return rest.post(body, {"content-type": "application/json", **(headers or {})}, path)


def event(document):
    return f"data: {json.dumps(document)}\n\n".encode()


class Engine(HttpServer):
    """Says twenty words, which depend on its `weights` and the last message. Ids are vLLM's."""

    def __init__(self, models=("m",)):
        super().__init__()
        self.handler, self.models = self.complete, models
        self.weights, self.asked, self.cancelled = "w", [], 0
        self.drifts = lambda _text: False
        self.gate = None
        """If set, a stream waits at it after its first word."""
        self._ids = itertools.count(1000)

    async def complete(self, request):
        if request.method == "GET":
            return web.json_response({"data": [{"id": name} for name in self.models]})
        self.asked.append(fields := await request.json())
        text = str(fields["messages"][-1]["content"])
        words = [f"{self.weights}{'!' * self.drifts(text)}-{text}-{at} " for at in range(20)]
        words = words[: fields.get("max_tokens")]
        given = request.headers.get("x-request-id") or fields.get("request_id") or next(self._ids)
        about = {"id": f"chatcmpl-{given}", "model": self.models[0]}
        if fields.get("stream"):
            return await self._stream(request, about, words)
        reason = "length" if len(words) < 20 else "stop"
        choice = {"index": 0, "message": {"content": "".join(words)}, "finish_reason": reason}
        usage = {"prompt_tokens": 5, "completion_tokens": len(words)}
        return web.json_response({**about, "choices": [choice], "usage": usage})

    async def _stream(self, request, about, words):
        headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
        await (response := web.StreamResponse(headers=headers)).prepare(request)
        try:
            for at, word in enumerate(words):
                await response.write(event({**about, "choices": [{"delta": {"content": word}}]}))
                if self.gate and not at:
                    await self.gate.pass_through()
        except BaseException:
            self.cancelled += 1
            raise
        await response.write(event({**about, "choices": [{"delta": {}, "finish_reason": "stop"}]}))
        await response.write(b"data: [DONE]\n\n")
        return response
