"""Makes and sends the chat benchmark's workloads. A call is a system prompt and a question."""

import asyncio
import random
import time
from itertools import count

import aiohttp
import orjson
import uvloop

from loadtest.benchmarks.chat_engines import MODEL, PATH
from loadtest.report import InvalidRun

PINNED_CHARS = 2048
_MOONCAKE_CALLS, _CALLS = 3000, 1500
_serials = count()


def text(name, chars):
    """Returns the same text for the same name, which shares no start with another's."""
    return random.Random(str(name)).randbytes(chars // 2).hex()


PINNED = [text(f"pinned {n}", PINNED_CHARS) for n in range(3)]


def question(chars):
    """Returns text that has not been asked before."""
    return text(f"question {next(_serials)}", chars)


def mooncake(trace):
    """Returns the trace's first calls, with 256 characters for each of its blocks."""
    prompts = [[text(block, 256) for block in blocks] for blocks, _ in trace[:_MOONCAKE_CALLS]]
    return [(blocks[0], "".join(blocks[1:])) for blocks in prompts]


def many_prompts():
    """Returns calls that each have one of 150 long system prompts, and a new question."""
    prompts = [text(f"prompt {n}", 16384) for n in range(150)]
    return [(prompt, question(512)) for prompt in random.Random(1).choices(prompts, k=_CALLS)]


def pinned_prompts():
    """Returns calls of which each pinned prompt starts 1%. No other prompt repeats."""
    prompts = PINNED * (_CALLS // 100)
    prompts += [text(f"once {n}", PINNED_CHARS) for n in range(_CALLS - len(prompts))]
    random.Random(1).shuffle(prompts)
    return [(prompt, question(64)) for prompt in prompts]


def send(routers, calls, callers, **fields):
    """Sends each call to one of the routers at random. Returns each one's reply and seconds."""
    chance, results = random.Random(1), [None] * len(calls)
    waiting = enumerate(calls)

    async def caller(session):
        for index, (system, user) in waiting:
            messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
            body = orjson.dumps({"model": MODEL, "messages": messages, **fields})
            router, start = chance.choice(routers), time.perf_counter()
            async with session.post(router.url + PATH, data=body) as response:
                reply = await response.read()
            if response.status != 200:
                return f"{type(router).__name__} answered {response.status}: {reply[:200]!r}"
            results[index] = reply, time.perf_counter() - start
        return None

    async def run():
        async with aiohttp.ClientSession(headers={"content-type": "application/json"}) as session:
            return await asyncio.gather(*(caller(session) for _ in range(callers)))

    for problem in filter(None, uvloop.run(run())):
        raise InvalidRun(problem)
    return results
