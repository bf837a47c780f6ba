"""The recipes, with each server's own clients and habits."""

import hashlib
import json
import queue
import random

import numpy as np
import openai
import pytest
import tritonclient.grpc as triton_client

from loadtest.testbed.install import run
from loadtest.testbed.process import GatewayProcess, wait_until
from loadtest.testbed.triton import Triton
from tests.services.recipes import CASES, RECIPES, TRITON, unseen
from tests.triton.models import DOUBLE, renamed

UPLOADS = 63


def using(name):
    return pytest.mark.parametrize("case", [CASES[name]], ids=[name])


def curl(*arguments):
    return json.loads(run("curl", "--silent", "--show-error", "--noproxy", "*", *arguments))


def digest_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "recording.wav"
    path.write_bytes(random.Random(unseen()).randbytes(200_000))
    return path


@using("bentoml-file")
def test_uploads_by_bentomls_client_run_the_model_once(server, gateway, file):
    assert server.classify(gateway.url, file, UPLOADS) == [{"label": digest_of(file)}] * UPLOADS
    assert server.inputs().count(digest_of(file)) == 1


@using("bentoml-file")
def test_uploads_by_curl_run_the_model_once(case, server, gateway, file):
    for _ in range(UPLOADS):
        assert curl("-F", f"image=@{file}", gateway.url + case.path) == {"label": digest_of(file)}
    assert server.inputs().count(digest_of(file)) == 1


@using("openai-upload")
def test_uploads_by_the_openai_client_run_the_model_once_a_file(server, gateway, file):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key", http_client=http) as client:
        for content in (file.read_bytes(), b"other audio under the same name"):
            file.write_bytes(content)
            for _ in range(UPLOADS):
                heard = client.audio.transcriptions.create(model="whisper", file=file)
                assert heard.text == f"whisper heard {digest_of(file)}"
            assert server.inputs().count(digest_of(file)) == 1


@using("bentoml-json")
def test_each_caller_gets_its_own_request_id_back(case, server, gateway):
    text = str(unseen())
    for call in range(60):
        body = {"text": text, "request_id": f"request-{call:04}"}
        assert case.send_request(gateway, json=body).json()["request_id"] == body["request_id"]
    assert server.inputs().count(text) == 1


@using("torchserve-put")
@pytest.mark.parametrize("flag", ["--upload-file={}", "--data-binary=@{}", "--form=data=@{}"])
def test_curl_hits_torchserve_by_put_and_post(case, server, gateway, tmp_path, flag):
    text = str(unseen())
    (path := tmp_path / "input").write_text(text)
    # TorchServe would read curl's default content type as a form.
    raw = ["--header", "content-type: application/octet-stream"] * ("binary" in flag)
    for _ in range(3):
        answer = curl(*flag.format(path).split("=", 1), *raw, gateway.url + case.path)
        assert answer == {"sum": sum(text.encode())}
    assert server.inputs().count(text) == 1


@using("ollama")
@pytest.mark.parametrize("no_input", [{}, {"input": []}, {"input": ""}], ids=str)
def test_ollama_loads_its_model_whenever_a_body_has_no_input(case, server, gateway, no_input):
    case.send_request(server, json={"model": "embedder"})
    for _ in range(2):
        # Ollama has died when asked for its loaded models during an unload, so watch its runners.
        runners = server.runners()
        case.send_request(server, json={"model": "embedder", "keep_alive": 0})
        wait_until(lambda: runners - server.runners(), "the unload")  # noqa: B023
        case.send_request(gateway, json={"model": "embedder", **no_input})
        assert "embedder:latest" in server.loaded_models()


@using("tensorflow")
def test_tensorflow_servings_columns_always_reach_it(case, server, gateway):
    number = unseen()
    for _ in range(2):
        answer = case.send_request(gateway, json={"inputs": [number]}).json()
        assert answer == {"outputs": [number / 2 + 3]}
    assert server.inputs().count(str(number)) == 2


def test_calls_on_tritons_stream_run_the_model_once():
    rule, replies = RECIPES[TRITON], queue.Queue()
    model, x = rule["match"], np.arange(4, dtype=np.int32)
    tensor = triton_client.InferInput("x", x.shape, "INT32").set_data_from_numpy(x)
    config = {"models": [{**rule, "verify_every": "never"}]}
    with (
        Triton([renamed(DOUBLE, model)]) as triton,
        GatewayProcess("--upstream", triton.address, config=config) as gateway,
        triton_client.InferenceServerClient(gateway.address) as client,
    ):
        client.start_stream(lambda result, error: replies.put(error or result))
        for _ in range(50):
            client.async_stream_infer(model, [tensor])
            assert replies.get(timeout=30).as_numpy("y").tolist() == [0, 2, 4, 6]
        assert triton.executions(model) == 1
