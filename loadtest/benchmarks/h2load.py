"""Sends one request again and again with h2load. It cannot see grpc-status: check counters too."""

import re
import tempfile
from pathlib import Path

from loadtest.benchmarks.measure import expect
from loadtest.payloads import CONNECTIONS, MODEL_INFER
from loadtest.testbed.install import install, run


def _send(address, payload, calls, *flags):
    with tempfile.NamedTemporaryFile() as body:
        body.write(payload.frame)
        body.flush()
        output = run(
            *(install("h2load"), "-n", calls, "-d", body.name, *flags),
            *("-H", "content-type: application/grpc", "-H", "te: trailers"),
            f"http://{address}{MODEL_INFER}",
            timeout=300,
        )
    expect(f"calls that {address} answered", int(re.search(r"(\d+) succeeded", output)[1]), calls)
    return calls / float(re.search(r"finished in \S+ ([\d.]+) req/s", output)[1])


def saturate(address, payload, calls):
    """The seconds that these calls take, many at a time."""
    return _send(address, payload, calls, "-c", CONNECTIONS, "-m", payload.streams)


def one_by_one(address, payload, calls):
    """The seconds that each call takes, with one in flight."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "calls.tsv"
        _send(address, payload, calls, "-c", 1, "-m", 1, f"--log-file={log}")
        return [int(line.split("\t")[2]) / 1e6 for line in log.read_text().splitlines()]
