"""The scanner must see what protobuf's parser sees, or refuse the message."""

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, UnscannableError, scan
from infercache_protos import inference
from tests.support.harness import request_for

Request = inference.ModelInferRequest


def field(number, payload, width=1):
    """A length-delimited field whose length takes at least `width` bytes."""
    width = max(width, -(-len(payload).bit_length() // 7))
    groups = [len(payload) >> 7 * index & 0x7F for index in range(width)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]]) + payload


def messages(widths):
    """Fields in any order, any number of times."""
    text = st.text(max_size=8).map(str.encode)
    named = text.map(lambda name: field(1, name))
    parameter = named.map(lambda key: key + field(2, b"\x10\x01"))
    raw = st.binary(max_size=8) | st.sampled_from([127, 128, 16383, 16384]).map(bytes)
    payloads = {1: text, 2: text, 3: text, 4: parameter, 5: named, 6: named, 7: raw}
    fields = [st.builds(field, st.just(n), payload, widths) for n, payload in payloads.items()]
    return st.lists(st.one_of(fields), max_size=10).map(b"".join)


def parsed(message):
    try:
        return Request.FromString(message)
    except DecodeError:
        return None


def reassembled(message):
    envelope, request_id, tensors = scan(message, REQUEST_RAW_TAG)
    if (request := parsed(envelope)) is not None:
        assert not request.id and not request.raw_input_contents
        request.id = request_id.decode()
        request.raw_input_contents.extend(map(bytes, tensors))
    return request


def assert_agrees_or_is_forwarded(message):
    try:
        assert reassembled(message) == parsed(message)
    except UnscannableError:
        assert read_request(message).bypass


@given(messages(st.integers(1, 5)))
def test_any_order_repeats_and_padded_lengths_read_as_protobuf_reads_them(message):
    assert reassembled(message) == Request.FromString(message)


@given(messages(st.integers(1, 11)), st.integers(0, 40))
def test_truncation_and_overlong_lengths(message, cut):
    assert_agrees_or_is_forwarded(message[: max(0, len(message) - cut)])


@given(messages(st.just(1)), st.integers(0, 60), st.binary(min_size=1, max_size=3))
def test_corruption(message, at, noise):
    assert_agrees_or_is_forwarded(message[:at] + noise + message[at + 1 :])


@pytest.mark.parametrize(
    ("suffix", "reason"),
    [
        (b"", None),
        (field(8, b"new"), "unknown-field"),
        (b"\x80\x01\x01", "unknown-field"),
        (field(6, field(9, b"nested")), "unknown-field"),
        (field(4, field(1, b"p") + field(2, field(9, b"in a map"))), "unknown-field"),
        (field(4, field(1, b"sequence_id") + field(2, b"\x10\x07")), "sequence"),
        (field(6, field(2, field(1, b"shared_memory_region"))), "shared-memory"),
        (field(3, b"\xff") + field(3, b"fine"), "invalid-request"),
        (field(7, b"a tensor too many"), "invalid-request"),
        (field(5, field(1, b"x")) + field(7, b"x again"), "invalid-request"),
        (field(5, field(1, b"typed") + field(5, b"\x08\x01")) + field(7, b""), "invalid-request"),
    ],
)
def test_why_a_request_is_forwarded(suffix, reason):
    read_request(request_for().SerializeToString())
    for _memoised in (False, True):
        assert read_request(request_for().SerializeToString() + suffix).bypass == reason
