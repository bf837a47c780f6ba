"""After `purge --erase`, the memory that real workers share holds none of the erased answers."""

import asyncio
import contextlib
import os
from pathlib import Path

from loadtest.testbed.process import run_infercache
from tests.support.harness import request_for
from tests.workers.shared_bytes import bytes_in


def shared_memory_of(pid):
    found = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:infercache" in os.readlink(path):
                found.append(bytes_in(os.open(path, os.O_RDONLY)))
    return b"".join(found)


async def test_none_of_a_tenants_answers_stay(start):
    gateway = await start(tenant_header="x-org", rule={"verify_every": "never"})
    client = await gateway.connect()
    for number in range(200):
        for org in ("blue", "red"):
            text = f"secret {number} of {org};".encode() * (1 + number % 20)
            await client.infer(request_for(text), metadata=[("x-org", org)])

    def kept(org):
        memory = shared_memory_of(gateway.process.pid)
        return sum(f"secret {number} of {org};".encode() in memory for number in range(200))

    assert kept("red") == 200
    words = "purge", "--tenant", "red", "--erase", "--admin", gateway.process.admin_address
    assert (await asyncio.to_thread(run_infercache, *words)).returncode == 0
    assert (kept("red"), kept("blue")) == (0, 200)
