"""REST clients work in front of real Triton with only their address changed."""

import json
from pathlib import Path

import pytest
import tritonclient.http as sync
from tritonclient.http import aio
from tritonclient.utils import InferenceServerException

from loadtest.testbed.calls import unseen
from loadtest.testbed.install import install, run

# The REST port is the same with either gRPC listener.
pytestmark = pytest.mark.parametrize("gateway", ["nghttp2"], indirect=True, scope="session")


def inputs(x, binary=True):
    return [sync.InferInput("x", x.shape, "INT32").set_data_from_numpy(x, binary)]


@pytest.fixture
def client(gateway):
    with sync.InferenceServerClient(gateway.rest_address, concurrency=4) as client:
        yield client


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_in_binary_and_in_json(client, new_hits, compression):
    x = unseen(500)
    for id, binary in (("a", True), ("b", False)):
        result = client.infer(
            *("double", inputs(x, binary)),
            outputs=[sync.InferRequestedOutput("y", binary)],
            request_id=id,
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
        assert (result.get_response()["id"], result.as_numpy("y").tolist()) == (id, [*x * 2])
    assert new_hits() == 1


def test_tritonclient_with_calls_in_flight(client):
    sent = [unseen() for _ in range(4)] * 2
    calls = [client.async_infer("double", inputs(x)) for x in sent]
    assert [[*call.get_result().as_numpy("y")] for call in calls] == [[*x * 2] for x in sent]


def test_questions_and_errors_are_tritons(triton, client):
    def ask(client):
        with pytest.raises(InferenceServerException) as refusal:
            client.infer("absent", inputs(unseen()))
        return (
            client.is_server_live(),
            client.is_server_ready(),
            client.is_model_ready("double"),
            client.is_model_ready("absent"),
            client.get_server_metadata(),
            client.get_model_metadata("double"),
            client.get_model_config("double"),
            client.get_model_repository_index(),
            client.get_inference_statistics("one_by_one"),
            str(refusal.value),
        )

    with sync.InferenceServerClient(f"127.0.0.1:{triton.http_port}") as direct:
        assert ask(client) == ask(direct)


def test_statistics_count_the_gateways_hits(client):
    def hits():
        (version,) = client.get_inference_statistics("double", "1")["model_stats"]
        return version["inference_stats"]["cache_hit"]["count"]

    before, x = hits(), unseen()
    for _ in range(3):
        client.infer("double", inputs(x))
    assert hits() == before + 2


async def test_tritonclient_with_asyncio(gateway, new_hits):
    x = unseen()
    async with aio.InferenceServerClient(gateway.rest_address) as client:
        for _ in range(2):
            assert [*(await client.infer("double", inputs(x))).as_numpy("y")] == [*x * 2]
    assert new_hits() == 1


def test_kserves_client(gateway, new_hits):
    x = unseen()
    program = Path(__file__).with_name("kserve_client.py")
    printed = run(install("kserve") / "bin/python", program, gateway.url, *x, timeout=100)
    answers = dict.fromkeys("ab", (x * 2).tolist())
    assert json.loads(printed.splitlines()[-1]) == {"health": [True], "answers": answers}
    assert new_hits() == 1


@pytest.mark.parametrize(
    "flags", [(), ("--compressed", "-HExpect: 100-continue", "-HTransfer-Encoding: chunked")]
)
def test_curl(gateway, flags):
    x = unseen(500)
    tensor = {"name": "x", "datatype": "INT32", "shape": x.shape, "data": x.tolist()}
    body, url = json.dumps({"inputs": [tensor]}), f"{gateway.url}/v2/models/double/infer"
    for status in ("miss", "hit"):
        printed = run("curl", "-si", "--noproxy", "*", *flags, "-d", body, url)
        assert f"infercache-status: {status}" in printed
        assert json.loads(printed.splitlines()[-1])["outputs"][0]["data"] == [*x * 2]
