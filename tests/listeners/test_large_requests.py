"""A request that is hashed as its frames arrive has the key that it would have had whole."""

import gzip
import random
import tracemalloc

import pytest

from infercache.protocol.digest import HASHES
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.kserve.request import read_pieces, read_request
from infercache.transport.methods import MODEL_INFER
from tests.support.harness import Harness, request_for
from tests.support.raw_h2 import RawClient, frame

LARGE = random.Random(0).randbytes(200_000)
GZIP = [(b"grpc-encoding", b"gzip")]


def of_three_tensors(last):
    request = request_for(LARGE, id="7")
    for name, data in (("empty", b""), ("last", last)):
        request.inputs.add(name=name, datatype="UINT8", shape=[len(data)])
        request.raw_input_contents.append(data)
    return request.SerializeToString()


async def status_of(raw, data, step, headers=()):
    stream = raw.open(MODEL_INFER, headers)
    for start in range(0, len(data), step):
        raw.send(stream, data[start : start + step], end=start + step >= len(data))
    return (await stream.ended()).headers[b"infercache-status"].decode()


@pytest.mark.parametrize("key_hash", HASHES)
@pytest.mark.parametrize("step", [5, 1000, 16384, 1 << 20])
async def test_it_hits_what_a_compressed_request_stored(upstream, key_hash, step):
    message, other = of_three_tensors(b"abc"), of_three_tensors(b"abd")
    async with (
        Harness(upstream, key_hash=key_hash) as harness,
        RawClient(harness.gateway.address) as raw,
    ):
        assert await status_of(raw, frame(gzip.compress(message), 1), 1 << 20, GZIP) == "miss"
        assert await status_of(raw, frame(message), step) == "hit"
        assert await status_of(raw, frame(other), step) == "miss"
    assert [call.message for call in upstream.inferences] == [message, other]


@pytest.mark.parametrize("rule", [{}, {"match": "another"}, {"rows": True}], ids=str)
async def test_one_that_waits_for_the_upstream_is_held_once(upstream, rule):
    size, gate = 8 << 20, upstream.hold()
    upstream.models["m"].config = {"max_batch_size": 2}
    request = request_for(bytes(size))
    request.inputs[0].shape[:] = [2, size // 2]
    message = request.SerializeToString()
    async with Harness(upstream, rule=rule) as harness:
        tracemalloc.start()
        try:
            call = harness.client.infer(message)
            await gate.reached()
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        call.cancel()
    assert round(held / size) == 2  # the other is the upstream's


@pytest.mark.parametrize("guess", [None, *HASHES.values()])
def test_a_wrong_guess_at_the_hash_changes_no_digest(guess):
    message, scanned = of_three_tensors(b"abc"), IncrementalScan(lambda _start: guess)
    pieces = [message[:50], message[50:]]
    for piece in pieces:
        scanned.feed(piece)
    request = read_pieces(pieces, scanned)
    for each in HASHES.values():
        assert request.hash_tensors(each) == read_request(message).hash_tensors(each)
    assert request.message == message
