"""A prefix that the engine refuses must not keep the others from being refreshed."""

from types import SimpleNamespace

from infercache.config.prefixes import Prefixes, Prompt
from infercache.protocol.status import Code, Reply
from infercache.telemetry.background import Background
from infercache.upstream.facts import ModelFacts
from infercache.upstream.prefixes.keep_warm import KeepWarm
from infercache.upstream.prefixes.steering import Steering


class PickyReplica:
    reachable, joined_at = True, 0.0

    def __init__(self):
        self.asked = []

    async def call(self, message, _metadata, _timeout):
        refused = b"too long" in message
        self.asked.append("refused" if refused else "ok")
        return Reply(code=Code.INVALID_ARGUMENT if refused else Code.OK)


async def test_a_refused_prefix_rests_and_starves_no_other():
    replica, background, clock = PickyReplica(), Background(), SimpleNamespace(now=0.0)
    settings = Prefixes(input="prompt", keep=("too long", "fine"), refresh_after_requests=1)
    facts = ModelFacts("llm", frozenset(), "", b"")
    steering = Steering(SimpleNamespace(all=[replica]), facts, settings, keep_first=False)
    keep_warm = KeepWarm(steering, SimpleNamespace(metadata=()), background, lambda: clock.now)

    async def asked_at(now):
        clock.now, replica.asked = now, []
        keep_warm.tend()
        await background.settle()
        return replica.asked

    assert await asked_at(0) == ["refused"]
    assert await asked_at(1) == []
    assert await asked_at(6) == ["ok", "refused"]
    steering._warmth[replica].note_request(Prompt.prefix("other traffic"), used=())
    assert await asked_at(7) == ["ok"]
