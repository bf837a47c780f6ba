"""Runs a real model server for a reader of the manual who has none, on the ports that it names."""

import signal
import sys
from pathlib import Path

import click

from loadtest.testbed.chat import ChatServer
from loadtest.testbed.embeddings import EmbeddingsServer
from loadtest.testbed.install import InstallError, install
from loadtest.testbed.process import ServerProcess, http_ok
from loadtest.testbed.triton import Model, Triton

_EMBED = Model(
    "embed",
    """
    max_batch_size: 8
    input {name: "text", data_type: TYPE_STRING, dims: 1}
    output {name: "vector", data_type: TYPE_FP32, dims: 4}
    """,
    """
    import hashlib

    import numpy as np
    import triton_python_backend_utils as triton


    class TritonPythonModel:
        def execute(self, requests):
            return [self.embed(request) for request in requests]

        def embed(self, request):
            texts = triton.get_input_tensor_by_name(request, "text").as_numpy()
            rows = [list(hashlib.sha256(text).digest()[:4]) for (text,) in texts]
            vectors = np.array(rows, np.float32) / 256
            return triton.InferenceResponse([triton.Tensor("vector", vectors)])
    """,
)


class _Mosec(ServerProcess):
    def __init__(self, port):
        super().__init__()
        self._port = port
        self.url = f"http://127.0.0.1:{port}"

    def command(self):
        # With -P, or this folder's modules would hide packages of the same names.
        return [
            *(install("mosec") / "bin/python", "-P", Path(__file__).with_name("sample_mosec.py")),
            *("--address", "127.0.0.1", "--port", self._port, "--path", self.directory / "sockets"),
        ]

    def is_ready(self):
        return http_ok(self.url)


def _triton(http_port, grpc_port):
    server = Triton([_EMBED], http=True)
    server.port, server.address = grpc_port, f"127.0.0.1:{grpc_port}"
    server.http_port, server.url = http_port, f"http://127.0.0.1:{http_port}"
    return server


SAMPLES = {
    "triton": (_triton, (8000, 8001)),
    "embeddings": (lambda port: EmbeddingsServer(1).on_port(port), (8080,)),
    "chat": (lambda port: ChatServer(1).on_port(port), (8080,)),
    "mosec": (_Mosec, (8000,)),
}
"""For each sample, what makes its server from some ports, and the ports that the manual names."""


@click.command()
@click.argument("name", type=click.Choice(list(SAMPLES)))
def main(name):
    """Install a real model server with a tiny model, and run it until Ctrl-C."""
    server_on, ports = SAMPLES[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with server_on(*ports) as server:
            addresses = " and ".join(f"127.0.0.1:{port}" for port in ports)
            print(f"The {name} sample is ready on {addresses}. Ctrl-C stops it.", flush=True)
            server.process.wait()
            sys.exit(f"The server has exited:\n{server.log}")
    except (InstallError, RuntimeError, TimeoutError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
