"""Streams, refreshes and retention hints, on two real Triton replicas."""

import contextlib
import json

import grpc
import numpy as np
import pytest

from infercache.transport.methods import MODEL_STREAM_INFER
from infercache_protos import inference
from loadtest.testbed.calls import infer_request
from loadtest.testbed.triton import Triton
from tests.prefixes.prompts import asking, settle, system
from tests.support.harness import AsyncClient, Harness
from tests.triton.models import python_model

RANGE = "retention_token_range_"
HINTS = {"starts": [[0]], "ends": [[20]], "priorities": [[100]], "durations_ms": [[-1]]}
PINNED = list(range(20))
TEXT_OUT = 'output [{name: "text" data_type: TYPE_STRING dims: [1]}]\n'

# Both note what they are given in the file that $JOURNAL names.
CHAT = python_model(
    "chat",
    TEXT_OUT
    + """
    input [{name: "prompt" data_type: TYPE_STRING dims: [1]},
           {name: "max_tokens" data_type: TYPE_INT32 dims: [1] optional: true}]
    model_transaction_policy {decoupled: true}
    """,
    """
    prompt = inputs["prompt"][0]
    with open(os.environ["JOURNAL"], "a") as journal:
        print(json.dumps(prompt.decode()), file=journal)
    sender = request.get_response_sender()
    for word in prompt.split()[-int(inputs.get("max_tokens", [3])[0]):]:
        sender.send(reply(text=np.array([word], dtype=object)))
    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
)
TOKENS = python_model(
    "tokens",
    TEXT_OUT
    + 'max_batch_size: 4 input [{name: "input_ids" data_type: TYPE_INT32 dims: [-1]}]\n'
    + "".join(
        f'input [{{name: "{RANGE}{name}" data_type: TYPE_INT32 dims: [-1] optional: true}}]\n'
        for name in HINTS
    ),
    f"""
    seen = json.dumps({{k.removeprefix("{RANGE}"): v.tolist() for k, v in inputs.items()}})
    with open(os.environ["JOURNAL"], "a") as journal:
        print(seen, file=journal)
    return reply(text=np.array([[seen]] * len(inputs["input_ids"]), dtype=object))
    """,
)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        servers = []
        for name in "ab":
            journal = tmp_path_factory.mktemp(name) / "journal"
            servers.append(Triton([CHAT, TOKENS], env={"JOURNAL": str(journal)}))
            servers[-1].journal = journal
            stack.callback(servers[-1].close)
            servers[-1].start(wait=False)
        yield servers


@pytest.fixture
def replicas(started):
    for server in started:
        if server.process is None:
            server.start()
        server.wait_for(server.is_ready, "Triton to be ready")
        server.journal.write_text("")
    return started


def journal_of(server):
    return [json.loads(line) for line in server.journal.read_text().splitlines()]


def gateway(replicas, model, **prefixes):
    return Harness(*replicas, models=[{"match": model, "cache": False, "prefixes": prefixes}])


async def stream(client, *requests):
    """The replies by request id: Triton orders those of one request, and may interleave others."""
    messages = iter([request.SerializeToString() for request in requests])
    call = client.channel.stream_stream(MODEL_STREAM_INFER)(messages, timeout=30)
    replies = [inference.ModelStreamInferResponse.FromString(reply) async for reply in call]
    return sorted(replies, key=lambda reply: reply.infer_response.id)


async def place_of(harness, replicas, text):
    assert len(await stream(harness.client, asking(text, "chat"))) == 3
    (place,) = [server for server in replicas if text in journal_of(server)]
    return place


async def test_streams_arrive_unchanged_and_follow_their_first_request(replicas):
    requests = [asking(system(name) + "a b c", "chat", id=name) for name in "ABC"]
    async with gateway(replicas, "chat", input="prompt") as harness:
        relayed = await stream(harness.client, *requests)
        (place,) = [server for server in replicas if journal_of(server)]
        assert await place_of(harness, replicas, system("C") + "again") is place
    async with AsyncClient(place.address) as client:
        assert relayed == await stream(client, *requests)
    assert [reply.infer_response.id for reply in relayed] == list("AAABBBCCC")


async def test_a_decoupled_model_is_refreshed_by_stream(replicas):
    async with gateway(replicas, "chat", input="prompt", keep=[system("A")]) as harness:
        await settle(harness, "chat")
        assert harness.steering("chat").refreshes == {"ok": 2}
    assert [journal_of(server) for server in replicas] == [[system("A")]] * 2


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
async def test_only_pinned_prompts_without_hints_gain_them(replicas, typed, streamed):
    async def hints_for(*rows, **own):
        inputs = {"input_ids": rows} | {RANGE + name: value for name, value in own.items()}
        arrays = {name: np.array(value, np.int32) for name, value in inputs.items()}
        request = infer_request("tokens", arrays, typed=typed)
        if streamed:
            replies = [r.infer_response for r in await stream(harness.client, request, request)]
        else:
            replies = [(await harness.infer(request)).reply]
        (text,) = {reply.raw_output_contents[0] for reply in replies}
        seen = json.loads(text[4 : len(text) // len(rows)])
        assert seen.pop("input_ids") == list(rows)
        return seen

    async with gateway(replicas, "tokens", input="input_ids", keep=[PINNED]) as harness:
        await settle(harness, "tokens")
        assert journal_of(replicas[0]) == [{"input_ids": [PINNED], **HINTS}]
        assert await hints_for([*PINNED, 7]) == HINTS
        assert await hints_for([7, *PINNED]) == {}
        assert await hints_for(PINNED, PINNED) == {}
        assert await hints_for(PINNED, priorities=[[5]]) == {"priorities": [[5]]}
        harness.change_rule(
            cache=False, prefixes={"input": "input_ids", "keep": [PINNED], "retention_hints": False}
        )
        assert await hints_for([*PINNED, 7]) == {}


async def test_streams_that_share_a_prefix_land_together_until_their_replica_dies(replicas):
    async with gateway(replicas, "chat", input="prompt") as harness:
        places = {name: set() for name in "AB"}
        for n, name in enumerate("AAABBABA"):
            places[name].add(await place_of(harness, replicas, f"{system(name)}{n}"))
        (doomed,), (_,) = places.values()
        (survivor,) = [server for server in replicas if server is not doomed]
        call = harness.client.stream(MODEL_STREAM_INFER, timeout=30)
        await call.write(asking(system("A"), "chat").SerializeToString())
        for _ in range(3):
            await call.read()
        doomed.process.kill()
        doomed.stop()
        assert await call.code() == grpc.StatusCode.UNAVAILABLE
        for n in range(2):
            assert await place_of(harness, replicas, f"{system('A')}after {n}") is survivor
