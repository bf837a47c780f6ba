"""Real Triton as a child process, serving a model repository written for the occasion."""

import os
import shutil
import socket
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from loadtest.testbed.install import install, triton_home
from loadtest.testbed.process import (
    Metrics,
    ServerProcess,
    free_port,
    grpc_channel,
    http_get,
    wait_until,
)

_EVERY_MODEL = ""


@dataclass(frozen=True)
class Model:
    name: str
    config: str
    """The text of config.pbtxt. The name, and the python backend, are filled in."""
    source: str | None = None
    """The text of model.py; an ensemble has none."""
    versions: tuple[int, ...] = (1,)


class Triton(ServerProcess):
    """Triton on free loopback ports.

    `flags` are added to its command line. `venv` is another environment from `triton_with`.
    With `explicit`, the models given here are loaded at start, and others by `load`.
    With `http`, its HTTP port is open too, at `url`.
    With `pem`, a file of its key, certificate and authority, its gRPC port speaks TLS.
    """

    start_timeout = 100.0

    def __init__(
        self,
        models=(),
        *,
        flags=(),
        prefix=(),
        venv=None,
        explicit=False,
        env=None,
        http=False,
        pem=None,
    ):
        self.venv = Path(venv or install("triton"))
        super().__init__(prefix=prefix, env=env)
        self.env.pop("PYTHONHOME", None)
        self.env["PATH"] = f"{self.venv / 'bin'}{os.pathsep}{self.env['PATH']}"
        self.env["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"
        self.port, self.metrics_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.http_port = free_port() if http else None
        self.url = f"http://127.0.0.1:{self.http_port}" if http else None
        self.repository = self.directory / "models"
        self.repository.mkdir()
        self._begun = self.directory / "begun"
        self._begun.mkdir()
        self.env["EXECUTIONS_BEGUN"] = str(self._begun)
        self.flags = list(flags)
        self._pem = pem
        if pem:
            self.flags.append("--grpc-use-ssl=true")
            self.flags += [
                f"--grpc-{of}={pem}" for of in ("server-key", "server-cert", "root-cert")
            ]
        if explicit:
            self.flags.append("--model-control-mode=explicit")
        for model in models:
            self.write(model)
            if explicit:
                self.flags.append(f"--load-model={model.name}")

    def write(self, model):
        """Puts a model in the repository, or overwrites it there, and returns its folder."""
        folder = self.repository / model.name
        for version in model.versions:
            (folder / str(version)).mkdir(parents=True, exist_ok=True)
            # Python would take old bytecode for a rewrite of the same size in the same second.
            shutil.rmtree(folder / str(version) / "__pycache__", ignore_errors=True)
            if model.source is not None:
                (folder / str(version) / "model.py").write_text(textwrap.dedent(model.source))
        backend = 'platform: "ensemble"' if model.source is None else 'backend: "python"'
        (folder / "config.pbtxt").write_text(f'name: "{model.name}"\n{backend}\n{model.config}\n')
        return folder

    def command(self):
        home = triton_home(self.venv)
        http = ["--http-address=127.0.0.1", f"--http-port={self.http_port}"]
        return [
            home / "bin" / "tritonserver",
            f"--model-repository={self.repository}",
            f"--backend-directory={home / 'backends'}",
            f"--cache-directory={home / 'caches'}",
            *(http if self.http_port else ["--allow-http=false"]),
            "--grpc-address=127.0.0.1",
            f"--grpc-port={self.port}",
            "--metrics-address=127.0.0.1",
            f"--metrics-port={self.metrics_port}",
            "--exit-timeout-secs=5",
            *self.flags,
        ]

    def _call(self, method, request):
        with grpc_channel(self.address, self._pem) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            return getattr(stub, method)(request, timeout=60)

    def is_ready(self):
        try:
            if self.http_port:  # it opens after the gRPC port
                socket.create_connection(("127.0.0.1", self.http_port)).close()
            return self._call("ServerReady", service_pb2.ServerReadyRequest()).ready
        except (grpc.RpcError, OSError):
            return False

    def load(self, model):
        """Writes a model and loads it, or reloads it. Needs `explicit`."""
        self.write(model)
        request = service_pb2.RepositoryModelLoadRequest(model_name=model.name)
        self._call("RepositoryModelLoad", request)

    def unload(self, name):
        request = service_pb2.RepositoryModelUnloadRequest(model_name=name)
        self._call("RepositoryModelUnload", request)

    def statistics(self, name):
        """Triton's own statistics for a model, one item a version."""
        request = service_pb2.ModelStatisticsRequest(name=name)
        return self._call("ModelStatistics", request).model_stats

    def wait_until_counted(self, name):
        """Triton counts an execution just after replying, so a caller can be ahead of it.

        Only for a `python_model`, which writes a byte to a file as it begins each one.
        """
        begun = {marks.name: marks.stat().st_size for marks in self._begun.iterdir()}
        wait_until(
            lambda: all(
                each.execution_count >= begun.get(f"{name}@{each.version}", 0)
                for each in self.statistics(name)
            ),
            f"the executions of {name} to be counted",
        )

    def executions(self, name):
        """Once counted. Of any but a `python_model`, a steady reading is the only sign of that."""
        self.wait_until_counted(name)
        readings = [None]

        def is_steady():
            readings.append(sum(each.execution_count for each in self.statistics(name)))
            return readings[-1] == readings[-2]

        wait_until(is_steady, f"the executions of {name} to stop")
        return readings[-1]

    def successes(self, name):
        return sum(version.inference_stats.success.count for version in self.statistics(name))

    def inferences(self):
        """How many requests its models have answered, once it has counted them all."""
        self.executions(_EVERY_MODEL)
        return self.successes(_EVERY_MODEL)

    def cache_hits(self, name):
        """Hits in Triton's own response cache."""
        return sum(version.inference_stats.cache_hit.count for version in self.statistics(name))

    def metrics(self):
        return Metrics(http_get(f"http://127.0.0.1:{self.metrics_port}/metrics"))
