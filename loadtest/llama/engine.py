"""A real llama-server on loopback, with SmolLM2 and a prefix cache of a few slots."""

import json
import re
import urllib.request
from pathlib import Path

from loadtest.report import InvalidRun
from loadtest.testbed.install import install, run
from loadtest.testbed.process import ServerProcess, free_port, http_get, http_ok

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS = 8
TIMEOUT = 120
_SLOT_TOKENS = 512
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post_json(url, **fields):
    """Posts a JSON object, and returns the parsed response."""
    body, headers = json.dumps(fields).encode(), {"content-type": "application/json"}
    with _http.open(urllib.request.Request(url, body, headers), timeout=TIMEOUT) as reply:
        return json.load(reply)


def converted_model():
    environment = install("gguf")
    model = environment / "smollm2.gguf"
    if not model.exists():
        run(environment / "bin/python", Path(__file__).with_name("convert.py"), REPOSITORY, model)
    return model


class LlamaServer(ServerProcess):
    """Each slot remembers one prompt. A prompt that matches none takes the least recently used."""

    def __init__(self):
        self._program, self._model = install("llama"), converted_model()
        super().__init__()
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def command(self):
        return [
            *(self._program, "--model", self._model, "--host", "127.0.0.1", "--port", self._port),
            *("--threads", 1, "--parallel", SLOTS, "--ctx-size", SLOTS * _SLOT_TOKENS),
            *("--cache-ram", 0, "--slot-prompt-similarity", 0.5, "--metrics"),
        ]

    def is_ready(self):
        return http_ok(f"{self.url}/health")

    def is_idle(self):
        return not any(slot["is_processing"] for slot in json.loads(http_get(f"{self.url}/slots")))

    def tokens_computed(self):
        """Returns how many prompt tokens the server has computed, for all its callers."""
        metrics = http_get(f"{self.url}/metrics")
        return int(float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.M)[1]))

    def complete(self, prompt, max_tokens):
        return self._post("completion", prompt=prompt, n_predict=max_tokens, temperature=0)

    def count_tokens(self, text):
        return len(self._post("tokenize", content=text)["tokens"])

    def check_model(self):
        """A wrongly converted model loads and runs too."""
        if "Paris" not in (text := self.complete("The capital of France is", 4)["content"]):
            raise InvalidRun(f"the model says that France's capital is {text!r}: {self._model}")

    def _post(self, path, **fields):
        return post_json(f"{self.url}/{path}", **fields)
