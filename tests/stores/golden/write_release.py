"""Has a release fill each kind of store with the calls in `script.py`, and keeps the stores.

python -m tests.stores.golden.write_release PATH/TO/infercache tests/stores/golden/release-NAME
"""

import asyncio
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from infercache_protos import admin
from loadtest.testbed.memcached import Memcached
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.redis import Redis
from tests.capacity.calls import ask, listing
from tests.stores.golden import script, stores
from tests.stores.golden.servers import UPSTREAMS, WEIGHTS, Servers
from tests.stores.patience import TIMEOUTS


async def expect(release, calls, status):
    for call in calls:
        reply = await call.send(release)
        assert reply.status == status, (call, reply)


async def play(release, servers, with_pins):
    """Sends the script's calls, purges and pins to a release. Returns the ids of the pins."""
    operator = SimpleNamespace(gateway=release)

    async def command(method, request):
        result = await ask(operator, method, request)
        assert result.body is not None, result.details

    servers.set_weights(script.PURGED_WEIGHTS)
    await expect(release, script.PURGED + script.RENEWED, "miss")
    servers.set_weights(WEIGHTS)
    special = [*script.REST_ON_KSERVE, script.WITH_A_CREDENTIAL, *script.NOT_TO_BE_BELIEVED]
    await expect(release, [c for c in script.STORED if c not in script.RENEWED] + special, "miss")

    await command("Purge", admin.PurgeRequest(all=True, tenant="a"))
    for call in script.REQUESTS_PURGED + script.REQUESTS_RENEWED:
        await command("Purge", admin.PurgeRequest(model=call.model, call=call.for_admin()))
    await expect(release, script.RENEWED, "miss")

    for call in script.PINS * with_pins:
        await command("Pin", admin.PinRequest(call=call.for_admin()))
    await expect(release, script.STORED + special, "hit")
    return sorted(each.id for each in (await listing(operator)).pins)


async def fill(program, name, cache):
    """Runs the release on one of `STORES`, and returns that store's notes."""
    config = script.SETTINGS | stores.settings_for(name, cache)
    async with Servers(served=0) as servers:
        release = GatewayProcess(config=config, program=program, rest=True)
        try:
            await asyncio.to_thread(release.start)
            began = time.time()
            pins = await play(release, servers, with_pins=name != "memcached")
            assert await asyncio.to_thread(release.stop) == 0, release.log
        finally:
            release.close()
    return {"began": began, "pins": pins}


async def main(program, folder):
    folder.mkdir()
    notes = {"upstreams": UPSTREAMS}
    for name in ("disk", "disk-sha256"):
        notes[name] = await fill(program, name, {"path": str(folder / name)})
    with Redis() as redis:
        notes["redis"] = await fill(program, "redis", redis.settings | TIMEOUTS)
        notes["redis"]["run_id"] = stores.save_redis(redis, folder)
    with Memcached() as server:
        notes["memcached"] = await fill(program, "memcached", stores.memcached_settings(server))
        stores.save_memcached(server, folder)
    (folder / "notes.json").write_text(json.dumps(notes, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(main(*(Path(word).absolute() for word in sys.argv[1:])))
