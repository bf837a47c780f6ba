"""llama.cpp's server on loopback, as a real OpenAI-style embeddings server."""

from pathlib import Path

from loadtest.testbed.install import install, run
from loadtest.testbed.process import ServerProcess, free_port, http_ok


class EmbeddingsServer(ServerProcess):
    """`source` is a BERT model on Hugging Face, or a seed for a tiny one. A restart reads it."""

    def __init__(self, source, *flags):
        super().__init__()
        self.source, self._flags, self._port = source, flags, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def command(self):
        environment = install("gguf")
        model = environment / f"bert-{str(self.source).replace('/', '-')}.gguf"
        if not model.exists():
            script = Path(__file__).with_name("bert_gguf.py")
            # With -P, or this folder's modules would hide packages of the same names.
            run(environment / "bin/python", "-P", script, self.source, model)
        return [
            *(install("llama"), "--model", model, "--host", "127.0.0.1", "--port", self._port),
            *("--embeddings", "--alias", "embedder", "--threads", 1, "--parallel", 8),
            *("--ctx-size", 1024, "--cache-ram", 0, *self._flags),
        ]

    def is_ready(self):
        return http_ok(f"{self.url}/health")

    def inputs_embedded(self):
        """From its own log, which has a line for each input that a slot takes."""
        return self.log.count("processing task")
