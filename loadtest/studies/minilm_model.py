"""MiniLM in real Triton: its download, its model definition, and a call to it by tritonclient."""

import numpy as np
from tritonclient.grpc import InferInput

from loadtest.testbed.install import install, run, triton_with
from loadtest.testbed.triton import Model, Triton

NAME = "minilm"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_BATCH = 1024

_CONFIG = f"""
max_batch_size: {MAX_BATCH}
input {{ name: "text" data_type: TYPE_STRING dims: [1] }}
output {{ name: "embedding" data_type: TYPE_FP32 dims: [384] }}
"""

_SOURCE = """
import os

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton
from tokenizers import Tokenizer


class TritonPythonModel:
    def initialize(self, _arguments):
        self.tokenizer = Tokenizer.from_file(os.environ["MINILM_TOKENIZER"])
        # The file pads to 128 tokens, which would slow the model and flatter the cache.
        self.tokenizer.enable_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["MINILM_WEIGHTS"], options)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        texts = triton.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        encoded = self.tokenizer.encode_batch([text.decode() for text in texts])
        ids = np.array([row.ids for row in encoded], np.int64)
        mask = np.array([row.attention_mask for row in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (self.session.run(None, feed)[0] * mask[..., None]).sum(axis=1)
        pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
        return triton.InferenceResponse([triton.Tensor("embedding", pooled.astype(np.float32))])
"""


def _download(venv, file):
    script = f"import huggingface_hub as h; print(h.hf_hub_download({REPOSITORY!r}, {file!r}))"
    return run(venv / "bin" / "python", "-c", script).splitlines()[-1]


def minilm_triton(own_cache=False, **options):
    """A Triton that serves MiniLM, not yet started."""
    packages = triton_with("onnxruntime", "tokenizers<1", "huggingface-hub")
    venv = install("triton-minilm", packages)
    env = {
        "MINILM_WEIGHTS": _download(venv, "onnx/model.onnx"),
        "MINILM_TOKENIZER": _download(venv, "tokenizer.json"),
        "TOKENIZERS_PARALLELISM": "false",
    }
    config = _CONFIG + "response_cache { enable: true }" * own_cache
    flags = ["--cache-config", f"local,size={256 << 20}"] if own_cache else []
    return Triton([Model(NAME, config, _SOURCE)], flags=flags, venv=venv, env=env, **options)


def embed(client, texts, request_id=""):
    """Send one batch with a tritonclient client, and return its result."""
    tensor = InferInput("text", [len(texts), 1], "BYTES")
    tensor.set_data_from_numpy(np.array([[text.encode()] for text in texts], object))
    return client.infer(NAME, [tensor], request_id=request_id)
