"""A gateway process that fills its own memory tier, which is far quicker than calls would.

Usage: python -m loadtest.filled_gateway SETTINGS_JSON MODEL
"""

import asyncio
import json
import sys
import time

import uvloop

from infercache.app import Gateway
from infercache.cli.tuning import tune_process
from infercache.config.settings import Settings
from infercache_backends.entry import Entry
from infercache_backends.memory.store import ENTRY_OVERHEAD
from loadtest.testbed.install import ROOT
from loadtest.testbed.process import GatewayProcess

_KEY_BYTES, _BODY_BYTES = 16, 64
_FILLED = "the cache is full"


class FilledGateway(GatewayProcess):
    start_timeout = 300.0

    def __init__(self, upstream, model, entries, prefix):
        super().__init__(prefix=prefix, env={"PYTHONPATH": str(ROOT)})
        self._model = model
        self._settings = {
            "listen": self.address,
            "http_listen": self.http_address,
            "admin_listen": self.admin_address,
            "upstreams": {"default": {"addresses": [upstream]}},
            "models": [{"match": "*"}],
            "caches": {"local": {"size": entries * (_KEY_BYTES + _BODY_BYTES + ENTRY_OVERHEAD)}},
        }

    def command(self):
        return [sys.executable, "-m", __name__, json.dumps(self._settings), self._model]

    def is_ready(self):
        return _FILLED in self.log


async def _fill(store, model):
    serial = 0
    while not store.evictions:
        serial += 1
        key, body, now = serial.to_bytes(_KEY_BYTES), bytes(_BODY_BYTES), time.time()
        # They cost nothing, so they are evicted before the answers to real calls.
        store.put(Entry(key, model, b"filler", body, now, now + 3600, now + 3600, 0.0), now)
        if serial % 500 == 0:
            await asyncio.sleep(0)


async def _serve(settings, model):
    gateway = Gateway(Settings.model_validate_json(settings))
    await gateway.start()
    tune_process()
    await _fill(gateway.local, model)
    print(_FILLED, flush=True)
    await gateway.run()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
