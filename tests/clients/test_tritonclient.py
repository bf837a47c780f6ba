"""tritonclient works against both listeners with only its address changed."""

import queue

import pytest
import tritonclient.grpc as sync
from tritonclient.grpc import aio
from tritonclient.utils import InferenceServerException

from loadtest.testbed.calls import TIMEOUT, unseen


def inputs(x):
    return [sync.InferInput("x", x.shape, "INT32").set_data_from_numpy(x)]


@pytest.fixture
def client(gateway):
    with sync.InferenceServerClient(gateway.address) as client:
        yield client


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_infer(client, new_hits, compression):
    x = unseen(500)
    for id in ("a", "b"):
        result = client.infer("double", inputs(x), request_id=id, compression_algorithm=compression)
        assert (result.get_response().id, result.as_numpy("y").tolist()) == (id, (x * 2).tolist())
    assert new_hits() == 1


def test_questions_and_errors_are_tritons(triton, client):
    def ask(client):
        with pytest.raises(InferenceServerException) as refusal:
            client.infer("absent", inputs(unseen()))
        return (
            client.is_server_live(),
            client.is_server_ready(),
            client.is_model_ready("double"),
            client.get_server_metadata(),
            client.get_model_metadata("double"),
            client.get_model_config("double"),
            client.get_model_repository_index(),
            str(refusal.value),
        )

    with sync.InferenceServerClient(triton.address) as direct:
        assert ask(client) == ask(direct)


def test_infer_with_a_callback(client, new_hits):
    x, results = unseen(), queue.Queue()
    for _ in range(2):
        client.async_infer("double", inputs(x), lambda result, error: results.put(error or result))
        assert results.get(timeout=TIMEOUT).as_numpy("y").tolist() == (x * 2).tolist()
    assert new_hits() == 1


def test_stream(client):
    x, results = unseen(), queue.Queue()
    client.start_stream(lambda result, error: results.put(error or result))
    for _ in range(2):
        client.async_stream_infer("one_by_one", inputs(x))
        assert [results.get(timeout=TIMEOUT).as_numpy("y")[0] for _ in x] == x.tolist()
    client.stop_stream()
    assert results.empty()


async def test_asyncio_infer_and_stream(gateway, new_hits):
    x = unseen()

    async def requests():
        yield {"model_name": "one_by_one", "inputs": inputs(x)}

    async with aio.InferenceServerClient(gateway.address) as client:
        for _ in range(2):
            result = await client.infer("double", inputs(x))
            assert result.as_numpy("y").tolist() == (x * 2).tolist()
        stream = client.stream_infer(requests(), stream_timeout=TIMEOUT)
        assert [result.as_numpy("y")[0] async for result, _ in stream] == x.tolist()
    assert new_hits() == 1
