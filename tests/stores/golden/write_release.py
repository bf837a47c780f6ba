"""Has a release fill a disk folder and a Redis, and keeps both for `test_released_data.py`.

python -m tests.stores.golden.write_release PATH/TO/infercache tests/stores/golden/release-NAME
"""

import asyncio
import json
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from infercache_protos import inference
from loadtest.testbed.process import GatewayProcess
from loadtest.testbed.redis import Redis
from tests.capacity.calls import listing, pin
from tests.stores.patience import TIMEOUTS
from tests.support.harness import AsyncClient, request_for
from tests.support.scripted import ScriptedModel, ScriptedUpstream

RULES = [
    {"match": "rows", "rows": True, "ttl": "1h", "verify_every": "never"},
    {"match": "*", "ttl": "1h", "verify_every": "never", "ignore_metadata": ["x-noise"]},
]
TENANT = (("x-tenant", "blue"), ("x-mark-bin", b"\xff"))


def typed_request():
    request = inference.ModelInferRequest(model_name="m", model_version="1")
    request.inputs.add(name="x", datatype="INT32", shape=[2]).contents.int_contents.extend([4, 2])
    request.parameters["flavour"].string_param = "mint"
    request.outputs.add(name="y")
    return request


WHOLE = [(request_for(b"plain"), ()), (request_for(b"keyed"), TENANT), (typed_request(), ())]
BATCHES = [(request_for(b"abc", model="rows"), ()), (request_for(b"de", model="rows"), TENANT)]
PINS = [(request_for(b"pinned"), ()), (request_for(b"pinned too"), (("x-tenant", "blue"),))]


def row_by_row(request, weights):
    """Each byte is a row, and is answered with the weights and itself."""
    rows = request.raw_input_contents[0]
    data = b"".join(weights + bytes([row]) for row in rows)
    reply = inference.ModelInferResponse(raw_output_contents=[data])
    reply.outputs.add(name="y", datatype="UINT8", shape=[len(rows), len(weights) + 1])
    return reply


def model_server(**where):
    server = ScriptedUpstream(**where)
    server.models["rows"] = ScriptedModel(config={"max_batch_size": 8}, compute=row_by_row)
    return server


class Release(GatewayProcess):
    def __init__(self, program, config):
        super().__init__(config=config)
        self._program = program

    def command(self):
        return [self._program, *super().command()[1:]]


async def fill(program, tier, settings):
    """Returns when it began, and the ids of its pins."""
    # Not where a test's server will be, or its statistics would show a reload since these.
    async with model_server(host="127.0.0.2") as upstream:
        config = {
            "upstreams": {"default": {"addresses": [upstream.address]}},
            "models": RULES,
            "caches": {tier: settings},
            "tiers": ["local", tier],
        }
        release = Release(program, config)
        try:
            await asyncio.to_thread(release.start)
            began, admin = time.time(), SimpleNamespace(gateway=release)
            async with AsyncClient(release.address) as client:
                for request, metadata in WHOLE + BATCHES:
                    assert (await client.infer(request, metadata=metadata)).status == "miss"
            for request, metadata in PINS:
                assert (await pin(admin, request, metadata)).body
            pins = sorted(each.id for each in (await listing(admin)).pins)
            assert await asyncio.to_thread(release.stop) == 0, release.log
        finally:
            release.close()
    return {"began": began, "pins": pins}


async def main(program, folder):
    folder.mkdir()
    notes = {"disk": await fill(program, "disk", {"path": str(folder / "disk")})}
    with Redis() as redis, redis.client() as client:
        notes["redis"] = await fill(program, "redis", redis.settings | TIMEOUTS)
        notes["redis"]["run_id"] = client.info("server")["run_id"]
        client.delete("infercache:e:probe1")
        # A dump holds expiry as dates. The entries keep their own, which a test's clock can meet.
        for name in client.scan_iter():
            client.persist(name)
        client.save()
        shutil.copy(redis.directory / "dump.rdb", folder)
    (folder / "notes.json").write_text(json.dumps(notes, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(main(*(Path(word).absolute() for word in sys.argv[1:])))
