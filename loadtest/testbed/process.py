"""Servers as child processes on loopback: ports, waiting, logs, and the gateway itself."""

import contextlib
import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import grpc
import yaml
from prometheus_client.parser import text_string_to_metric_families

INFERCACHE = Path(sys.executable).with_name("infercache")
EPHEMERAL_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")

_BLOCK = 256
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _own_ports():
    """Ports that the kernel gives to nobody, from blocks that no other test process holds."""
    low, high = map(int, EPHEMERAL_PORTS.read_text().split())
    blocks = [range(first, first + _BLOCK) for first in range(10240, 65536, _BLOCK)]
    with contextlib.ExitStack() as claims:
        # Ephemeral blocks come last, for a system that has no others.
        for block in sorted(blocks, key=lambda block: block[0] <= high and block[-1] >= low):
            # An abstract socket's name has one owner, and is freed however the process ends.
            claim = socket.socket(socket.AF_UNIX)
            if _binds(claim, f"\0infercache-test-ports-{block[0]}"):
                claims.enter_context(claim)
                yield from block
            else:
                claim.close()


def _binds(candidate, address):
    try:
        candidate.bind(address)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True


_ports, _ports_lock = _own_ports(), threading.Lock()


def free_port():
    """A port that is free and stays so: its server may start late, or stop and start again."""
    with _ports_lock:
        for port in _ports:
            with socket.socket() as probe:
                if _binds(probe, ("127.0.0.1", port)):
                    return port
    raise RuntimeError("no port is left: end the test runs that hold them")


def free_address():
    return f"127.0.0.1:{free_port()}"


def wait_until(condition, what="the condition", timeout=30.0):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.02)
    return value


def children_of(pid):
    children = []
    for listed in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # its thread has ended
            children += map(int, listed.read_text().split())
    return children


def grpc_channel(address, ca_file=None):
    """A channel that takes replies of any size, over TLS if it is given an authority to trust."""
    options = [
        ("grpc.max_receive_message_length", -1),
        # A subchannel of its own, so that no call waits out another's reconnection back-off.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
    ]
    if ca_file is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(ca_file.read_bytes()), options)


def http_get(url):
    with _http.open(url, timeout=10) as reply:
        return reply.read().decode()


def http_ok(url):
    try:
        http_get(url)
    except OSError:
        return False
    return True


class Metrics:
    """One reading of a Prometheus endpoint."""

    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    @property
    def names(self):
        # From the text, because the parser appends `_total` to counters that lack it.
        lines = (line for line in self.text.splitlines() if line and not line.startswith("#"))
        return {line.split()[0].partition("{")[0] for line in lines}

    def total(self, name, **labels):
        """The sum of the series of this name that have these labels; 0 if there are none."""
        if name not in self.names:
            return 0
        return sum(
            sample.value
            for sample in self.samples
            if sample.name in (name, f"{name}_total") and labels.items() <= sample.labels.items()
        )


class ServerProcess:
    """A server with a scratch folder and a log. Subclasses give its command and its readiness.

    `prefix` goes before the command, as in `["taskset", "-c", "0"]`. `with` starts and closes it.
    """

    start_timeout = 60.0
    stop_timeout = 15.0

    def __init__(self, *, prefix=(), env=None):
        self.directory = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
        self.prefix = list(prefix)
        self.env = {**os.environ, **(env or {})}
        self.process = None
        self._log_path = self.directory / "log"

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def start(self, *, wait=True):
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (*self.prefix, *self.command())],
                env=self.env,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if wait:
            self.wait_for(self.is_ready, "readiness")
        return self

    def wait_for(self, condition, what):
        """Like `wait_until`, but fails at once if the server exits, and quotes its log."""
        try:
            wait_until(
                lambda: self.process.poll() is not None or condition(), what, self.start_timeout
            )
        except TimeoutError as error:
            raise TimeoutError(f"{type(self).__name__}: {error}:\n{self.log}") from None
        if (status := self.process.returncode) is not None:
            raise RuntimeError(f"{type(self).__name__} exited {status} before {what}:\n{self.log}")

    def stop(self):
        """Ends the server and returns its exit status. It can start again."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(self.stop_timeout)
        process.kill()
        return process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        try:
            return self if self.process else self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


def environment_without_settings():
    return {
        key: value
        for key, value in os.environ.items()
        if key == "INFERCACHE_INTERPRETED" or not key.startswith("INFERCACHE_")
    }


def run_infercache(*arguments):
    """Runs a command that ends by itself. Standard error is folded into `stdout`."""
    # Never the default ports, which another test or a demo may hold.
    ports = ("LISTEN", "HTTP_LISTEN", "ADMIN_LISTEN") if arguments[:1] == ("serve",) else ()
    return subprocess.run(
        [INFERCACHE, *arguments],
        env=environment_without_settings() | {f"INFERCACHE_{p}": free_address() for p in ports},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )


class GatewayProcess(ServerProcess):
    """`infercache serve` on free ports, from flags, the contents of a config file, or both.

    With `rest`, its REST port is open too, at `url`.
    """

    def __init__(self, *flags, config=None, prefix=(), env=None, program=INFERCACHE, rest=False):
        super().__init__(prefix=prefix)
        self.program = program
        self.env = {**environment_without_settings(), **(env or {})}
        self.address = free_address()
        self.http_address = free_address()
        self.admin_address = free_address()
        self.flags = [*flags, "--listen", self.address, "--http-listen", self.http_address]
        self.flags += ["--admin-listen", self.admin_address]
        self.rest_address = free_address() if rest else None
        self.url = f"http://{self.rest_address}" if rest else None
        self.flags += ["--rest-listen", self.rest_address] if rest else []
        if config is not None:
            path = self.directory / "infercache.yaml"
            path.write_text(yaml.safe_dump(config))
            self.flags += ["--config", path]

    def command(self):
        return [self.program, "serve", *self.flags]

    def workers(self):
        return children_of(self.pid)

    def is_live(self):
        return http_ok(f"http://{self.http_address}/livez")

    def is_ready(self):
        return http_ok(f"http://{self.http_address}/readyz")

    def metrics(self):
        return Metrics(http_get(f"http://{self.http_address}/metrics"))

    def requests(self, **labels):
        """How many ModelInfer calls it has counted with this `model`, `status` or `reason`."""
        return self.metrics().total("infercache_requests_total", **labels)

    def events(self):
        """The structured lines of its log."""
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{")]
