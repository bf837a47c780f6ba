"""llama.cpp's server on loopback, as a real LLM engine with OpenAI's chat API."""

import re
from pathlib import Path

from loadtest.testbed.install import install, run
from loadtest.testbed.process import ServerProcess, free_port, http_get, http_ok


class ChatServer(ServerProcess):
    """Serves a tiny model named `llm`, whose weights come from `seed`. A restart reads it."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self._port = seed, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def command(self):
        environment = install("gguf")
        model = environment / f"llama-{self.seed}.gguf"
        if not model.exists():
            script = Path(__file__).with_name("llama_gguf.py")
            # With -P, or this folder's modules would hide packages of the same names.
            run(environment / "bin/python", "-P", script, self.seed, model)
        return [
            *(install("llama"), "--model", model, "--host", "127.0.0.1", "--port", self._port),
            *("--alias", "llm", "--chat-template", "chatml", "--threads", 1, "--parallel", 2),
            *("--ctx-size", 2048, "--cache-ram", 0, "--metrics"),
        ]

    def is_ready(self):
        return http_ok(f"{self.url}/health")

    def tokens_generated(self):
        """By its own count, since it started."""
        metrics = http_get(f"{self.url}/metrics")
        return int(float(re.search(r"^llamacpp:tokens_predicted_total (\S+)", metrics, re.M)[1]))
