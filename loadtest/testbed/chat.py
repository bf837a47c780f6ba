"""llama.cpp's server on loopback, as a real LLM engine with OpenAI's chat API."""

import re

from loadtest.testbed.llama_server import LlamaServer
from loadtest.testbed.process import http_get


class ChatServer(LlamaServer):
    """Serves a tiny model named `llm`, whose weights come from `seed`. A restart reads it."""

    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def command(self):
        return [
            *self.serving("llama", self.seed),
            *("--alias", "llm", "--chat-template", "chatml", "--threads", 1, "--parallel", 2),
            *("--ctx-size", 2048, "--cache-ram", 0, "--metrics"),
        ]

    def tokens_generated(self):
        """By its own count, since it started."""
        metrics = http_get(f"{self.url}/metrics")
        return int(float(re.search(r"^llamacpp:tokens_predicted_total (\S+)", metrics, re.M)[1]))
