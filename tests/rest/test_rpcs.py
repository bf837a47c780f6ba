"""With no `urls`, metadata, health and the repository are translated to their RPCs."""

import pytest

from infercache.transport.methods import inference_method
from infercache_protos import inference


def answering(reply, heard=None):
    async def handler(context):
        message = await context.read()
        if heard is not None:
            heard.append(message)
        await context.write(reply)

    return handler


async def test_metadata_and_the_index(rest, upstream):
    assert (await rest.http("GET", "/v2")).json["name"] == "triton"
    model = await rest.http("GET", "/v2/models/m/versions/1", headers={"Authorization": "a"})
    assert (model.json["name"], model.json["versions"]) == ("m", ["1"])
    assert dict(upstream.calls[-1].metadata)["authorization"] == "a"
    assert (await rest.http("GET", "/v2/models/none")).code == 404
    index = await rest.http("POST", "/v2/repository/index")
    assert index.json == [{"name": "m", "version": "1", "state": "READY"}]
    assert (await rest.http("POST", "/v2/repository/index", b'{"ready": 1}')).code == 400


@pytest.mark.parametrize("kind", ["triton", "kserve"])
async def test_health_is_said_as_that_kind_of_server_says_it(start, upstream, kind):
    upstream.kind = kind
    upstream.handlers[inference_method("ServerLive")] = answering(b"\x08\x01")
    upstream.handlers[inference_method("ServerReady")] = answering(b"")
    rest = await start()
    for path, code, body in (
        ("/v2/health/live", 200, b'{"live":true}'),
        ("/v2/health/ready", 400, b'{"ready":false}'),
        ("/v2/models/m/ready", 200, b'{"name":"m","ready":true}'),
        ("/v2/models/none/ready", 400, b'{"name":"none","ready":false}'),
    ):
        answer = await rest.http("GET", path)
        tritons = b'{"error":"Model version not ready"}' if "/none/" in path else b""
        assert (answer.code, answer.body) == (code, tritons if kind == "triton" else body)


@pytest.mark.parametrize("verb", ["load", "unload"])
async def test_a_load_or_unload_retires_entries(start, upstream, verb):
    rest, heard = await start(translate_rest=True), []
    upstream.handlers[inference_method(f"RepositoryModel{verb.title()}")] = answering(b"", heard)
    await rest.post()
    done = await rest.post(
        b'{"parameters": {"config": "{}"}}', path=f"/v2/repository/models/m/{verb}"
    )
    assert done.code == 200
    request = inference.RepositoryModelLoadRequest.FromString(heard[0])
    assert (request.model_name, request.parameters["config"].string_param) == ("m", "{}")
    assert (await rest.post()).status == "miss"
