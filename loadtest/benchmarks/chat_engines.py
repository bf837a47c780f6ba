"""Simulates LLM engines behind OpenAI's chat API, so that routing can be judged without a GPU.

Each port is a replica. It holds an LRU of 64-character prefix blocks, computes the blocks that it
lacks for one request at a time, and then generates tokens for all of its requests at once.
"""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter, OrderedDict
from itertools import takewhile

import orjson
import uvloop
from aiohttp import web

from loadtest.testbed.install import ROOT
from loadtest.testbed.process import ServerProcess, free_port, http_get, http_ok

MODEL, PATH = "m", "/v1/chat/completions"
BLOCK_CHARS, TOKEN_CHARS = 64, 4
_DEFAULT_TOKENS = 8


class Engines(ServerProcess):
    """Runs a fleet of simulated replicas in one process."""

    def __init__(self, replicas, *, blocks=16000, block_us=200, token_ms=2):
        super().__init__(env={"PYTHONPATH": str(ROOT)})
        ports = [free_port() for _ in range(replicas)]
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self._arguments = *ports, "--blocks", blocks, "--block-us", block_us, "--token-ms", token_ms

    def command(self):
        return [sys.executable, "-m", "loadtest.benchmarks.chat_engines", *self._arguments]

    def is_ready(self):
        return http_ok(f"{self.urls[-1]}/health")

    def counts(self):
        """Returns each replica's `requests`, `blocks` and `reused`."""
        return [Counter(json.loads(http_get(f"{url}/stats"))) for url in self.urls]


class PrefixCache:
    """Holds the blocks that were last used. A block is named by all the text up to its end."""

    def __init__(self, capacity):
        self._capacity, self._held = capacity, OrderedDict()

    def use(self, scope, text):
        """Caches a prompt, and returns how many blocks it has and how many were held already."""
        names, name = [], hash(scope)
        for start in range(0, len(text) - BLOCK_CHARS + 1, BLOCK_CHARS):
            name = hash((name, text[start : start + BLOCK_CHARS]))
            names.append(name)
        reused = len(list(takewhile(self._held.__contains__, names)))
        # Last first, as in vLLM: a block is of no use once the one before it has gone.
        for name in reversed(names):
            self._held[name] = True
            self._held.move_to_end(name)
        for _ in range(len(self._held) - self._capacity):
            self._held.popitem(last=False)
        return len(names), reused


class _Replica:
    def __init__(self, options):
        self._cache, self._counts = PrefixCache(options.blocks), Counter()
        self._block_seconds, self._token_seconds = options.block_us / 1e6, options.token_ms / 1e3
        self._busy_until = 0.0

    def routes(self):
        def page(content):
            async def get(_request):
                return web.json_response(content)

            return get

        # SMG tells from the owner what kind of engine this is.
        models = {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "vllm"}]}
        pages = {"/health": {}, "/stats": self._counts, "/v1/models": models}
        return [web.post(PATH, self._chat), *(web.get(at, page(it)) for at, it in pages.items())]

    async def _chat(self, request):
        call = orjson.loads(await request.read())
        tokens = call.get("max_tokens") or call.get("max_completion_tokens") or _DEFAULT_TOKENS
        usage = await self._prefill(call, tokens)
        head = {"id": f"chatcmpl-{time.time_ns():x}", "created": int(time.time()), "model": MODEL}
        if call.get("stream"):
            return await self._stream(request, head | {"object": "chat.completion.chunk"}, tokens)
        await asyncio.sleep(tokens * self._token_seconds)
        message = {"role": "assistant", "content": "word " * tokens}
        choices = [{"index": 0, "message": message, "finish_reason": "length"}]
        answer = head | {"object": "chat.completion", "choices": choices, "usage": usage}
        return web.json_response(body=orjson.dumps(answer))

    async def _prefill(self, call, tokens):
        """Waits for the prompt's turn and its missing blocks, and returns the call's `usage`."""
        text = "".join(f"<{turn['role']}>{turn['content']}" for turn in call["messages"])
        blocks, reused = self._cache.use((call["model"], call.get("cache_salt")), text)
        self._counts.update(requests=1, blocks=blocks, reused=reused)
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now) + (blocks - reused) * self._block_seconds
        await asyncio.sleep(self._busy_until - now)
        return {
            "prompt_tokens": len(text) // TOKEN_CHARS,
            "completion_tokens": tokens,
            "total_tokens": len(text) // TOKEN_CHARS + tokens,
            "prompt_tokens_details": {"cached_tokens": reused * BLOCK_CHARS // TOKEN_CHARS},
        }

    async def _stream(self, request, head, tokens):
        def event(delta, finish_reason):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            return b"data: %b\n\n" % orjson.dumps(head | {"choices": choices})

        headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
        response, word = web.StreamResponse(headers=headers), event({"content": "word "}, None)
        await response.prepare(request)
        for _ in range(tokens):
            await response.write(word)
            await asyncio.sleep(self._token_seconds)
        await response.write(event({}, "length"))
        await response.write(b"data: [DONE]\n\n")
        return response


async def _serve(options):
    for port in options.ports:
        app = web.Application(client_max_size=16 << 20)
        app.add_routes(_Replica(options).routes())
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ports", type=int, nargs="+")
    parser.add_argument("--blocks", type=int, required=True, help="how many a replica holds")
    parser.add_argument("--block-us", type=float, required=True, help="the time to compute one")
    parser.add_argument("--token-ms", type=float, required=True, help="the time for each token")
    uvloop.run(_serve(parser.parse_args()))
