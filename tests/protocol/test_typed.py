"""Typed contents are keyed by their values, however they are spelt, and a hit parses none."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.scan import delimited
from infercache.protocol.kserve.typed import cut_contents
from infercache_protos import inference
from tests.fuzz.targets import key_of, scanner

INPUT = CONTENTS = 5 << 3 | 2
INT32 = 2 << 3 | 2


def spelt(*contents, after=b""):
    """Writes a request whose one input has a `contents` field for each of these."""
    fields = b"".join(delimited(CONTENTS, each) for each in contents)
    return b"\n\1m" + delimited(INPUT, b"\n\1x" + fields) + after


def key(message):
    request = read_request(message)
    assert request.bypass is None
    return key_of(request, True)


@pytest.mark.parametrize(
    ("field", "one", "other"),
    [
        ("bytes_contents", [b"a", b"b"], [b"ab"]),
        ("int64_contents", [101, 2023, 102], [101, 2024, 102]),
        ("bool_contents", [True], [False]),
        ("fp32_contents", [0.0] * 150_000, [0.0] * 149_999 + [-0.0]),
    ],
)
def test_requests_that_differ_in_contents_share_an_envelope_but_no_key(field, one, other):
    contents = [inference.InferTensorContents(**{field: each}) for each in (one, other)]
    messages = [spelt(each.SerializeToString()) for each in contents]
    assert all(map(cut_contents, messages))
    first, second = map(read_request, messages)
    assert first.declared is second.declared
    assert key_of(first, True) != key_of(second, True)
    assert second.envelope.parsed.inputs[0].contents == contents[1]


@pytest.mark.parametrize(
    "contents",
    [
        [b"\x10\1\x10\2"],
        [delimited(INT32, b"\1"), delimited(INT32, b"\2")],
        [delimited(INT32, b"\1") + delimited(INT32, b"\2")],
        [delimited(INT32, b"\x81\0\2")],
        [delimited(INT32, b"\x81\x80\x80\x80\x10\2")],
    ],
    ids=["unpacked", "merged", "two runs", "padded", "dropped bits"],
)
def test_every_spelling_of_the_same_values_has_one_key(contents):
    assert key(spelt(*contents)) == key(spelt(delimited(INT32, b"\1\2")))


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (spelt(delimited(INT32, b"\1\x80")), "invalid-request"),
        (spelt(delimited(6 << 3 | 2, b"abc")), "invalid-request"),
        (spelt(delimited(9 << 3 | 2, b"a")), "unknown-field"),
        (spelt(delimited(INT32, b"\1"), after=b"\x3a\1a"), "invalid-request"),
    ],
)
def test_what_a_server_may_refuse_is_not_cached(message, reason):
    assert read_request(message).bypass == reason


def test_a_raw_tensor_cannot_pass_for_typed_contents():
    contents = delimited(INT32, b"\1")
    assert key(spelt(contents)) != key(spelt(b"", after=delimited(7 << 3 | 2, contents)))


payloads = st.lists(st.sampled_from([0, 1, 2, 0x7F, 0x80, 0xFF]), max_size=8).map(bytes)
fields = st.builds(delimited, st.integers(1, 9).map(lambda number: number << 3 | 2), payloads)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.lists(fields, max_size=2).map(b"".join), min_size=1, max_size=2))
def test_any_contents_read_as_protobuf_reads_them(contents):
    scanner(spelt(*contents))


def test_thousands_of_shapes_are_each_parsed_once():
    messages = [
        inference.ModelInferRequest(inputs=[{"name": "x", "shape": [1, size]}]).SerializeToString()
        for size in range(5000)
    ]
    envelopes = [read_request(each).declared for each in messages]
    assert [read_request(each).declared for each in messages] == envelopes
