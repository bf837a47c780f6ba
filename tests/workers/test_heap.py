"""A process gives back even a small burst's memory, since every worker would keep its own."""

import subprocess
import sys

PROGRAM = """
from infercache.app.tuning import HeapTrimmer, tune_process
from infercache_backends.memory.trimming import private_bytes

tune_process()
heap, idle = HeapTrimmer(), private_bytes()
burst = [b"x" * (100_000 + number) for number in range(40)]
del burst
kept = private_bytes() - idle
heap.trim_if_due()
print(kept, private_bytes() - idle)
"""


def test_a_burst_of_a_few_megabytes_does_not_stay_resident():
    # A process of its own, as tuning changes the allocator for good.
    kept, left = map(int, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert kept > 2 << 20
    assert left < kept / 4
