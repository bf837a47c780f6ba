"""One gateway in front of three kinds of server: what goes where, and what it reports."""

import grpc
import pytest
import tritonclient.grpc as tritonclient
from tritonclient.grpc import service_pb2

from loadtest.testbed.calls import TIMEOUT, Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess, run_infercache


def bare_stream(client, requests):
    """MLServer streams ModelInferResponse itself, where Triton wraps it."""
    call = client.channel.stream_stream(
        "/inference.GRPCInferenceService/ModelStreamInfer",
        service_pb2.ModelInferRequest.SerializeToString,
        service_pb2.ModelInferResponse.FromString,
    )
    return list(call(iter(requests), timeout=TIMEOUT))


def two_requests(kind):
    inputs = [{"x": unseen().reshape(2, 2)} for _ in range(2)]
    return [infer_request(f"{kind}-scale", each, id="streamed") for each in inputs]


@pytest.mark.parametrize("method", ["ModelMetadata", "ModelReady"])
def test_a_question_about_a_model_goes_to_its_upstream(kind, method, direct, cached):
    message = getattr(service_pb2, f"{method}Request")
    known, absent = message(name=f"{kind}-scale"), message(name=f"{kind}-absent")
    assert cached.call(method, known).reply.ByteSize()
    for request in (known, absent):
        assert cached.call(method, request).answer == direct.call(method, request).answer


@pytest.mark.parametrize("kind", ["triton"])
@pytest.mark.parametrize("method", ["ServerMetadata", "LogSettings"])
def test_a_server_wide_call_goes_to_the_default_upstream(method, direct, cached):
    request = getattr(service_pb2, f"{method}Request")()
    outcome = cached.call(method, request)
    assert outcome.reply.ByteSize()
    assert outcome.answer == direct.call(method, request).answer


def test_with_no_rule_to_route_them_all_models_are_found_cached_and_listed(servers):
    upstreams = {
        "default" if kind == "triton" else kind: {"addresses": [server.address]}
        for kind, server in servers.items()
    }
    config = {"upstreams": upstreams, "models": [{"match": "*-scale"}]}
    with GatewayProcess(config=config) as gateway, Client(gateway.address) as client:
        for kind in servers:
            request = two_requests(kind)[0]
            assert [client.infer(request).status for _ in range(2)] == ["miss", "hit"]
        index = client.call("RepositoryIndex", service_pb2.RepositoryIndexRequest()).reply
    assert {model.name for model in index.models} >= {f"{kind}-scale" for kind in servers}


@pytest.mark.parametrize("kind", ["triton"])
def test_tritons_stream_replies_stay_wrapped(kind, direct, cached):
    requests = two_requests(kind)
    replies = cached.stream(requests)
    assert [reply.infer_response.model_name for reply in replies] == ["triton-scale"] * 2
    assert replies == direct.stream(requests)


@pytest.mark.parametrize("kind", ["mlserver"])
def test_mlservers_stream_replies_stay_bare(kind, direct, cached):
    requests = two_requests(kind)
    replies = bare_stream(cached, requests)
    assert [reply.model_name for reply in replies] == ["mlserver-scale"] * 2
    assert replies == bare_stream(direct, requests)


@pytest.mark.parametrize("kind", ["mlserver"])
def test_mlservers_streams_are_relayed_and_counted_whatever_the_rule_says(kind, server, direct):
    upstreams = {"default": {"addresses": [server.address]}}
    config = {"upstreams": upstreams, "models": [{"match": "*", "streams": True}]}
    requests = two_requests(kind)[:1] * 3
    with GatewayProcess(config=config) as gateway, Client(gateway.address) as client:
        assert client.infer(requests[0]).status == "miss"
        assert bare_stream(client, requests) == bare_stream(direct, requests)
        assert gateway.metrics().total("infercache_requests_total", reason="stream") == 3


def test_kserve_refuses_a_stream_as_it_would_directly(cached):
    with pytest.raises(grpc.RpcError) as refusal:
        cached.stream(two_requests("kserve"))
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_stream_cannot_change_upstream(cached):
    with pytest.raises(grpc.RpcError, match="one stream for each upstream"):
        cached.stream(two_requests("triton") + two_requests("mlserver"))


def test_check_finds_the_model(kind, server):
    done = run_infercache("check", "--upstream", server.address, "--model", f"{kind}-scale")
    assert done.returncode == 0, done.stdout
    (row,) = (line.split() for line in done.stdout.splitlines() if f"{kind}-scale" in line.split())
    assert "cached" in row


@pytest.mark.parametrize("kind", ["mlserver", "kserve"])
def test_tritonclient_reads_the_status_from_parameters(gateway, new_model):
    name, x = new_model("labelled"), unseen()
    tensor = tritonclient.InferInput("x", x.shape, "INT32").set_data_from_numpy(x)
    with tritonclient.InferenceServerClient(gateway.address) as client:
        for status in ("miss", "hit"):
            result = client.infer(name, [tensor])
            assert result.get_response().parameters["infercache-status"].string_param == status
            assert result.as_numpy("y").ravel().tolist() == (x * 2).tolist()
