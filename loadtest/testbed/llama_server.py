"""What llama.cpp's server needs on loopback, whether it serves chat or embeddings."""

from pathlib import Path

from loadtest.testbed.install import install, run
from loadtest.testbed.process import ServerProcess, free_port, http_ok


def gguf_model(family, source):
    """Returns the path of a model, which `FAMILY_gguf.py` writes if it is missing."""
    environment = install("gguf")
    model = environment / f"{family}-{str(source).replace('/', '-')}.gguf"
    if not model.exists():
        script = Path(__file__).with_name(f"{family}_gguf.py")
        # With -P, or this folder's modules would hide packages of the same names.
        run(environment / "bin/python", "-P", script, source, model)
    return model


class LlamaServer(ServerProcess):
    """Runs llama.cpp's server. A subclass's `command` chooses the model and the flags."""

    def __init__(self):
        super().__init__()
        self.on_port(free_port())

    def on_port(self, port):
        """Chooses the port, before the server starts. Returns the server."""
        self._port = port
        self.url = f"http://127.0.0.1:{self._port}"
        return self

    def serving(self, family, source):
        """Returns the start of the command."""
        model = gguf_model(family, source)
        return install("llama"), "--model", model, "--host", "127.0.0.1", "--port", self._port

    def is_ready(self):
        return http_ok(f"{self.url}/health")
