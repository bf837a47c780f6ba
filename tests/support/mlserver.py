"""Real MLServer as a child process, serving a model repository written for the occasion."""

import json
import shutil

from tritonclient.grpc import service_pb2

from loadtest.testbed.calls import Client
from loadtest.testbed.install import ROOT, install
from loadtest.testbed.process import ServerProcess, free_port, http_ok

RUNTIME = ROOT / "tests/servers/programs/mlserver_runtime.py"


class MLServer(ServerProcess):
    """MLServer on free loopback ports. `models` maps names to weights; see `RUNTIME`."""

    start_timeout = 100.0

    def __init__(self, models, environment="mlserver"):
        self.venv = install(environment)
        super().__init__()
        self.address = f"127.0.0.1:{(port := free_port())}"
        self.url = f"http://127.0.0.1:{(http_port := free_port())}"
        self.repository = self.directory / "models"
        self.repository.mkdir()
        settings = {
            "host": "127.0.0.1",
            "grpc_port": port,
            "http_port": http_port,
            "metrics_endpoint": None,
            "parallel_workers": 0,
            "debug": False,
        }
        (self.repository / "settings.json").write_text(json.dumps(settings))
        self._first_models = list(models)
        for name, weight in models.items():
            self.write(name, weight)

    def write(self, name, weight, version=""):
        """Puts a model in the repository, without loading it, and returns its folder."""
        folder = self.repository / name / version
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(RUNTIME, folder)
        (folder / "weight").write_text(str(weight))
        settings = {"name": name, "implementation": f"{RUNTIME.stem}.Scale"}
        if version:
            settings["parameters"] = {"version": version}
        # Whole or not at all: MLServer reads it whenever a gateway polls its index.
        (draft := folder / "draft").write_text(json.dumps(settings))
        draft.replace(folder / "model-settings.json")
        return folder

    def command(self):
        return [self.venv / "bin" / "mlserver", "start", self.repository]

    def is_ready(self):
        with Client(self.address) as client:
            requests = (service_pb2.ModelReadyRequest(name=name) for name in self._first_models)
            replies = (client.call("ModelReady", request).reply for request in requests)
            is_loaded = all(reply and reply.ready for reply in replies)
        return is_loaded and http_ok(f"{self.url}/v2/health/live")

    @staticmethod
    def repository_request(name):
        """The message that loads or unloads a model."""
        return service_pb2.RepositoryModelLoadRequest(model_name=name)

    def load(self, name):
        with Client(self.address) as client:
            outcome = client.call("RepositoryModelLoad", self.repository_request(name))
        assert outcome.reply is not None, outcome.details
