"""Padding makes BLAKE3 quicker, and never gives two inputs one digest."""

import random

import pytest
from blake3 import blake3

from infercache.protocol.digest import HASHES
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.kserve.request import read_pieces, read_request
from infercache_protos import inference

HASH = HASHES["blake3"]


def test_an_input_and_its_padding_have_different_digests():
    start = b"x" * 3000
    inputs = [start + (b"\x80" + bytes(4096))[:more] for more in range(1200)]
    assert len({HASH(each) for each in inputs}) == len(inputs)


def test_a_padded_digest_is_as_the_manual_says():
    data, key = b"x" * 3072, b"infercache: BLAKE3, padded input"
    assert HASH(data) == blake3(data + b"\x80" + bytes(1023), key=key).digest()


@pytest.mark.parametrize("size", [1, 2047, 2048, 3072, 4096, 32767, 32768, 35000, 68608])
def test_a_tensor_has_one_digest_whole_and_in_pieces(size):
    request = inference.ModelInferRequest(model_name="m", inputs=[{"name": "a"}, {"name": "b"}])
    request.raw_input_contents.extend([random.Random(size).randbytes(size)] * 2)
    message = request.SerializeToString()
    pieces = [message[at : at + 1000] for at in range(0, len(message), 1000)]
    scanned = IncrementalScan(lambda _start: HASH)
    for piece in pieces:
        scanned.feed(piece)
    assert scanned.is_whole
    assert read_pieces(pieces, scanned).hash_tensors(HASH) == read_request(message).hash_tensors(
        HASH
    )
