"""Identical calls in flight reach the model once."""

from collections import Counter

from tritonclient.grpc import service_pb2

from loadtest.testbed.calls import TIMEOUT, Outcome, infer_request, unseen


def test_100_identical_cold_calls_make_one_execution(triton, cached, switch):
    def round_trip():
        assert cached.call("ServerLive", service_pb2.ServerLiveRequest()).reply.live

    round_trip()  # Connects, so that the calls below leave in order.
    x = unseen()
    before = triton.executions("double")
    futures = [
        cached.stub.ModelInfer.future(
            infer_request("double", {"x": x}, parameters={"wait_while": str(switch)}, id=str(n)),
            timeout=TIMEOUT,
        )
        for n in range(100)
    ]
    round_trip()  # Travels behind all 100 calls, so they have arrived when it returns.
    assert not any(future.done() for future in futures)
    switch.unlink()

    outcomes = [Outcome.of(future) for future in futures]
    assert [outcome.output("y").tolist() for outcome in outcomes] == [(x * 2).tolist()] * 100
    assert [outcome.reply.id for outcome in outcomes] == [str(n) for n in range(100)]
    assert Counter(outcome.status for outcome in outcomes) == {"miss": 1, "coalesced": 99}
    assert triton.executions("double") - before == 1
