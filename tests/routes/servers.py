"""Real mosec and a real KServe v1 server, as child processes."""

from pathlib import Path

from loadtest.testbed.install import install
from loadtest.testbed.process import ServerProcess, free_port, http_ok

PROGRAMS = Path(__file__).with_name("programs")


class HttpServerProcess(ServerProcess):
    """A server at `url`, on a free loopback port."""

    start_timeout = 100.0

    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def is_ready(self):
        return http_ok(self.url)


class Mosec(HttpServerProcess):
    def __init__(self):
        super().__init__()
        self.set_weight(2)
        (self.directory / "calls").touch()

    def set_weight(self, weight):
        (self.directory / "next").write_text(str(weight))
        (self.directory / "next").replace(self.directory / "weight")

    def inferences(self):
        return (self.directory / "calls").stat().st_size

    def command(self):
        return [
            *(install("mosec") / "bin/python", PROGRAMS / "mosec_server.py"),
            *("--address", "127.0.0.1", "--port", self.port, "--path", self.directory / "sockets"),
            *("--timeout", 60_000, "--compression"),
        ]


class KServeV1(HttpServerProcess):
    def command(self):
        return [install("kserve") / "bin/python", PROGRAMS / "kserve_v1_server.py", self.port]
