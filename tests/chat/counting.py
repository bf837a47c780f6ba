"""A scripted engine that reports its cached tokens, and calls that have a system prompt."""

import asyncio
import json

from aiohttp import web

from tests.chat.engine import Engine, chat, event

SYSTEM = "You are a support agent for a small bank. Answer briefly, and never guess a balance."


class CountingEngine(Engine):
    """Says that it reused 75 of 100 prompt tokens, and keeps the refreshes that it gets apart."""

    def __init__(self):
        super().__init__()
        self.refreshes = []

    async def complete(self, request):
        fields = await request.json()
        if fields.get("max_tokens") == 1:
            self.refreshes.append((request.raw_path, request.headers, fields))
        if fields["model"] != "m":
            return web.Response(status=404)
        response = await super().complete(request)
        if not fields.get("stream"):
            usage = {"prompt_tokens": 100, "completion_tokens": 20}
            usage["prompt_tokens_details"] = {"cached_tokens": 75}
            response = web.json_response(json.loads(response.body) | {"usage": usage})
        return response

    async def _stream(self, request, about, words):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        last = event({**about, "timings": {"cache_n": 75, "prompt_n": 25}})
        for part in (event({"text": "x" * 9000}), last[:-20], last[-20:], b"data: [DONE]\n\n"):
            await response.write(part)
            await asyncio.sleep(0)
        return response


def talk(question="hello", system=SYSTEM, **fields):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return chat(messages=messages, **{"temperature": 1} | fields)
