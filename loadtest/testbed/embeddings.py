"""llama.cpp's server on loopback, as a real OpenAI-style embeddings server."""

from loadtest.testbed.llama_server import LlamaServer


class EmbeddingsServer(LlamaServer):
    """`source` is a BERT model on Hugging Face, or a seed for a tiny one. A restart reads it."""

    def __init__(self, source, *flags):
        super().__init__()
        self.source, self._flags = source, flags

    def command(self):
        return [
            *self.serving("bert", self.source),
            *("--embeddings", "--alias", "embedder", "--threads", 1, "--parallel", 8),
            *("--ctx-size", 1024, "--cache-ram", 0, *self._flags),
        ]

    def inputs_embedded(self):
        """From its own log, which has a line for each input that a slot takes."""
        return self.log.count("processing task")
