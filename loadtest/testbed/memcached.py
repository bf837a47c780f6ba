"""Real Memcached on loopback."""

import os
import pwd
import signal
import socket
from urllib.parse import unquote_to_bytes

from loadtest.testbed.install import install
from loadtest.testbed.process import ServerProcess, free_port

HOST = "127.0.0.1"


class Memcached(ServerProcess):
    """`flags` are memcached's own, as in `Memcached("--max-item-size=2m")`. It restarts empty."""

    def __init__(self, *flags):
        super().__init__()
        self.flags = flags
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"

    def command(self):
        user = pwd.getpwuid(os.geteuid()).pw_name  # as root it runs only if told to
        where = "--listen", HOST, "--port", self.port
        return [install("memcached"), *where, "--user", user, "--threads", 1, *self.flags]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def ask(self, command, end=b"\r\n"):
        with socket.create_connection((HOST, self.port), timeout=10) as connection:
            connection.sendall(command + b"\r\n")
            reply = b""
            while not reply.endswith(end) and (more := connection.recv(1 << 20)):
                reply += more
            return reply

    def expiries(self):
        """Each key's, in Unix time, or -1 for none."""
        while (dump := self.ask(b"lru_crawler metadump hash", (b"END\r\n", b"request\r\n")))[
            :4
        ] == b"BUSY":
            pass
        items = (dict(f.split(b"=") for f in line.split()) for line in dump.splitlines()[:-1])
        return {unquote_to_bytes(item[b"key"]): int(item[b"exp"]) for item in items}

    def snapshot(self):
        """Every item's value, but for the random token by which gateways tell servers apart."""
        keys = (key for key in self.expiries() if not key.endswith(b":node"))
        replies = {key: self.ask(b"get " + key, b"END\r\n") for key in keys}
        return {k: r.partition(b"\r\n")[2][:-7] for k, r in replies.items() if r != b"END\r\n"}

    def restore(self, snapshot):
        """It then holds just these values, as a node that returns with its old memory does."""
        self.flush()
        for key, value in snapshot.items():
            self.ask(b"set %b 0 0 %d\r\n%b" % (key, len(value), value))

    def flush(self):
        self.ask(b"flush_all")

    def kill(self):
        self.process.kill()
        self.stop()

    def freeze(self):
        """Returns once it has stopped, which is later than the sending of the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        if self.process is not None:
            self.thaw()
        return super().stop()
