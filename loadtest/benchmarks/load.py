"""Sends calls that differ as real ones do, from C, and measures what they cost the server."""

import ctypes
import tempfile
import time
from dataclasses import dataclass

from loadtest.benchmarks.build import c_program
from loadtest.benchmarks.http_payloads import OverHttp
from loadtest.payloads import CONNECTIONS, ID
from loadtest.report import InvalidRun
from loadtest.testbed.install import InstallError, run
from loadtest.testbed.process import children_of

# Each run takes the next block of serial numbers, and so of ids and of new inputs.
_next_serial = 1 << 20


@dataclass(frozen=True)
class Run:
    """What a batch of calls took. Times are in seconds."""

    seconds: float
    p50: float
    p99: float
    calls: int
    cpu: float
    """For each call, in the server's whole process tree."""
    first_process_share: float = 1.0

    @property
    def rate(self):
        return self.calls / self.seconds


def cpu_seconds(pid):
    """The user and system time of a process and its living descendants."""
    return _own_seconds(pid) + sum(map(cpu_seconds, children_of(pid)))


def _own_seconds(pid):
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise InvalidRun(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


def _take_serials(calls):
    global _next_serial
    _next_serial += calls
    return range(_next_serial - calls, _next_serial)


def send(server, payload, calls, *, new_inputs=False, one_by_one=False, keys=None):
    """Sends calls that go round the payload's inputs, or that no server has seen. All must end OK.

    `keys`, a range, goes round only those inputs.
    Runs are bounded by count, not time, because Triton can crash when calls in flight are dropped.
    """
    serials = _take_serials(calls)
    keys = keys or (serials if new_inputs else range(payload.inputs))
    in_flight = (1, 1) if one_by_one else (CONNECTIONS, payload.streams)
    is_http = isinstance(payload, OverHttp)
    program = c_program("http_load" if is_http else "load")
    port = (server.url if is_http else server.address).rpartition(":")[2]
    with tempfile.NamedTemporaryFile() as frame:
        frame.write(payload.frame)
        frame.flush()
        before, own_before = cpu_seconds(server.pid), _own_seconds(server.pid)
        try:
            printed = run(
                *(program, port, frame.name, calls, *in_flight, serials.start),
                *(keys.start, len(keys), payload.frame.index(ID.encode()), *payload.key_offsets),
            )
        except InstallError as error:
            raise InvalidRun(f"{type(server).__name__}: {error}") from None
        own, cpu = _own_seconds(server.pid) - own_before, cpu_seconds(server.pid) - before
    return Run(*map(float, printed.split()), calls, cpu / calls, own / cpu)
