"""The servers that the manual has recipes for, as child processes on loopback.

Each one's `inputs()` lists, as text, all that its model has been given.
"""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

from loadtest.testbed.install import install, run
from loadtest.testbed.llama_server import gguf_model
from loadtest.testbed.process import children_of, free_port, http_get, http_ok
from tests.routes import servers

PROGRAMS = Path(__file__).with_name("programs")


class RecordingServer(servers.HttpServerProcess):
    """A server whose model writes each input as a line of the file `inputs`."""

    def __init__(self):
        super().__init__()
        self._inputs = self.directory / "inputs"
        self._inputs.touch()
        self.env["INPUTS_FILE"] = str(self._inputs)

    def inputs(self):
        return self._inputs.read_text().splitlines()


class KServeV1(RecordingServer, servers.KServeV1):
    """Serves the models `double` and `triple`."""


class StandIns(RecordingServer):
    """Speaks as TensorFlow Serving and TEI do."""

    def command(self):
        return [sys.executable, PROGRAMS / "stand_ins.py", self.port]

    def is_ready(self):
        return http_ok(f"{self.url}/health")


class BentoML(RecordingServer):
    def __init__(self):
        self._programs = install("bentoml") / "bin"
        super().__init__()
        self.env |= {"BENTOML_HOME": str(self.directory / "home"), "BENTOML_DO_NOT_TRACK": "true"}
        shutil.copy(PROGRAMS / "bentoml_service.py", self.directory / "service.py")

    def command(self):
        return [
            *(self._programs / "bentoml", "serve", "service:Models"),
            *("--host", "127.0.0.1", "--port", self.port),
        ]

    def is_ready(self):
        return http_ok(f"{self.url}/readyz")

    def classify(self, url, file, times):
        """Uploads a file to `url` with BentoML's own client, and returns the answers."""
        client = self._programs / "python", PROGRAMS / "bentoml_client.py"
        output = run(*client, url, file, times, env=self.env | {"no_proxy": "*"})
        return [json.loads(line) for line in output.splitlines()]


class TorchServe(RecordingServer):
    """Serves the model `sum`."""

    def __init__(self):
        self._program, java = install("torchserve") / "bin/torchserve", install("java")
        super().__init__()
        self.env.pop("JAVA_HOME", None)
        self.env["PATH"] = f"{java.parent}{os.pathsep}{self.env['PATH']}"
        # It keeps its process id there, and refuses to start beside another TorchServe's.
        self.env["TMPDIR"] = self.env["TEMP"] = str(self.directory)
        self._management_url = f"http://127.0.0.1:{free_port()}"
        settings = {
            "inference_address": self.url,
            "management_address": self._management_url,
            "metrics_address": f"http://127.0.0.1:{free_port()}",
            "grpc_inference_address": "127.0.0.1",
            "grpc_inference_port": free_port(),
            "grpc_management_address": "127.0.0.1",
            "grpc_management_port": free_port(),
            "default_workers_per_model": 1,
            "disable_system_metrics": "true",
        }
        lines = (f"{name}={value}\n" for name, value in settings.items())
        (self.directory / "config.properties").write_text("".join(lines))

        model = self.directory / "models/sum"
        (model / "MAR-INF").mkdir(parents=True)
        shutil.copy(PROGRAMS / "torchserve_handler.py", model / "handler.py")
        described = {"modelName": "sum", "modelVersion": "1.0", "handler": "handler.py"}
        manifest = {"runtime": "python", "model": described}
        (model / "MAR-INF/MANIFEST.json").write_text(json.dumps(manifest))

    def command(self):
        return [
            *(self._program, "--start", "--foreground", "--no-config-snapshots"),
            *("--disable-token-auth", "--ts-config", "config.properties"),
            *("--model-store", "models", "--models", "sum=sum"),
        ]

    def is_ready(self):
        model = f"{self._management_url}/models/sum"
        return http_ok(model) and '"READY"' in http_get(model) and http_ok(f"{self.url}/ping")

    def stop(self):
        if self.process:  # the launcher passes no signal on to Java, but ends when Java does
            for java in children_of(self.pid):
                os.kill(java, signal.SIGTERM)
                self.process.wait(self.stop_timeout)
        return super().stop()


class Ollama(servers.HttpServerProcess):
    """Serves the tiny models `embedder` and `llm`."""

    def __init__(self):
        self._program = install("ollama") / "bin/ollama"
        super().__init__()
        self.env |= {
            "HOME": str(self.directory),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_MODELS": str(self.directory / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_DEBUG": "2",  # logs each input that it embeds
        }

    def command(self):
        return [self._program, "serve"]

    def start(self):
        super().start()
        for name, family in (("embedder", "bert"), ("llm", "llama")):
            modelfile = self.directory / "Modelfile"
            modelfile.write_text(f"FROM {gguf_model(family, 1)}\nPARAMETER num_thread 1\n")
            run(self._program, "create", name, "--file", modelfile, env=self.env)
        return self

    def inputs(self):
        return re.findall(r'msg="embedding request" input=(.*)', self.log)

    def runners(self):
        """The process of each loaded model."""
        return set(children_of(self.pid))

    def loaded_models(self):
        return [model["name"] for model in json.loads(http_get(f"{self.url}/api/ps"))["models"]]
