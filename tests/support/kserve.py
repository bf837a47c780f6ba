"""Real KServe as a child process, serving models written for the occasion."""

from tritonclient.grpc import service_pb2

from loadtest.testbed.calls import Client
from loadtest.testbed.install import ROOT, install
from loadtest.testbed.process import ServerProcess, free_address, http_ok

PROGRAM = ROOT / "tests/servers/programs/kserve_server.py"


class KServe(ServerProcess):
    """KServe on free loopback ports. `models` maps names to weights; see `PROGRAM`."""

    start_timeout = 100.0

    def __init__(self, models):
        self.venv = install("kserve")
        super().__init__()
        self.address, self._rest_address = free_address(), free_address()
        self.url = f"http://{self._rest_address}"
        self.repository = self.directory / "models"
        for name, weight in models.items():
            self.write(name, weight)

    def write(self, name, weight):
        """Puts a model in the repository, without loading it, and returns its folder."""
        folder = self.repository / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "weight").write_text(str(weight))
        return folder

    def command(self):
        python = self.venv / "bin" / "python"
        return [python, PROGRAM, self.address, self._rest_address, self.repository]

    def is_ready(self):
        return http_ok(f"{self.url}/v2/health/live")  # it opens after the gRPC port

    @staticmethod
    def repository_request(name):
        """The message that loads or unloads a model. KServe reads its name from field 1."""
        return service_pb2.RepositoryModelLoadRequest(repository_name=name)

    def load(self, name):
        """KServe 0.21 reports an error even after a load that worked, so this asks afterwards."""
        with Client(self.address) as client:
            outcome = client.call("RepositoryModelLoad", self.repository_request(name))
            ready = client.call("ModelReady", service_pb2.ModelReadyRequest(name=name)).reply
        assert ready and ready.ready, outcome.details
