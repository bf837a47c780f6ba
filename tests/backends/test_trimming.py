"""What the store frees goes back to the system, even from among entries that stay."""

import subprocess
import sys

PROGRAM = """
from math import inf
from infercache_backends.entry import Entry
from infercache_backends.memory.store import MemoryStore
from infercache_backends.memory.trimming import private_bytes

store, idle = MemoryStore(80 << 20), private_bytes()
for number in range(1001):
    until = 5 if number % 10 else inf
    store.put(Entry(number.to_bytes(16), "m", b"1", b"x" * 64_000, 0, until, until, 1), 0)
full = private_bytes() - idle
store.sweep(5, 1000)
print(len(store), full, private_bytes() - idle)
"""


def test_the_holes_among_large_survivors_do_not_stay_resident():
    # A process of its own, whose heap has no holes to begin with.
    entries, full, left = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert entries == 101
    assert left < full / 4
