"""Messages come out whole however their bytes were cut, and bad frames are named."""

import gzip
import io
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.protocol.status import Code, RpcError
from infercache.transport.framing import Deframer
from tests.support.raw_h2 import frame

LIMIT = 5000
sizes = st.integers(0, 12) | st.integers(1000, LIMIT)
reads = st.lists(st.lists(sizes | st.just(1024), min_size=1, max_size=4), max_size=12)


@given(st.lists(sizes, max_size=5), reads, st.randoms(use_true_random=True))
def test_any_cutting_gives_the_same_messages(lengths, reads, random):
    messages = [random.randbytes(length) for length in lengths]
    data = io.BytesIO(b"".join(map(frame, messages)))
    deframer, found = Deframer(b"identity", LIMIT), []
    for cuts in [*reads, [None]]:
        found += [message for cut in cuts for message in deframer.feed(data.read(cut))]
    assert found == [(False, message) for message in messages]
    assert not deframer.mid_message


@pytest.mark.parametrize("length", range(1, 8))
def test_a_message_cut_short_is_noticed(length):
    deframer = Deframer(b"identity", LIMIT)
    assert deframer.feed(frame(b"abc")[:length]) == []
    assert deframer.mid_message


@pytest.mark.parametrize(
    ("encoding", "data", "code", "words"),
    [
        (b"identity", frame(b"", 2), Code.INTERNAL, "flag 2"),
        (b"identity", frame(b"", 1), Code.INTERNAL, "no grpc-encoding"),
        (b"snappy", frame(b"", 1), Code.UNIMPLEMENTED, "snappy"),
        (b"identity", frame(bytes(LIMIT + 1))[:5], Code.RESOURCE_EXHAUSTED, "message_size"),
        (b"deflate", frame(zlib.compress(bytes(LIMIT + 1)), 1), Code.RESOURCE_EXHAUSTED, "once"),
        (b"deflate", frame(zlib.compress(b"abc")[:-1], 1), Code.INTERNAL, "cut short"),
        (b"deflate", frame(zlib.compress(b"abc") + b"!", 1), Code.INTERNAL, "after its end"),
        (b"gzip", frame(b"not gzip", 1), Code.INTERNAL, "does not decompress"),
    ],
)
def test_a_bad_frame(encoding, data, code, words):
    deframer = Deframer(encoding, LIMIT)
    with pytest.raises(RpcError, match=words) as raised:
        deframer.inflate(deframer.feed(data)[0][1])
    assert raised.value.reply.code == code


def test_a_message_may_inflate_to_exactly_the_limit():
    assert Deframer(b"gzip", LIMIT).inflate(gzip.compress(bytes(LIMIT))) == bytes(LIMIT)
