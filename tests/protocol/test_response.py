"""Which replies are sound enough to store, and how they get each caller's id."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.protocol.kserve.response import inspect_reply, with_id
from infercache_protos import inference

Response = inference.ModelInferResponse


def reply(datatype="FP32", shape=(2,), raw=(bytes(8),), contents=None, **fields):
    output = {"name": "y", "datatype": datatype, "shape": shape, "contents": contents}
    return Response(outputs=[output], raw_output_contents=raw, **fields).SerializeToString()


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (reply(), None),
        (reply(shape=(), raw=[bytes(4)]), None),
        (reply(shape=(3, 0), raw=[b""]), None),
        (reply("BYTES", raw=[b"\1\0\0\0a\0\0\0\0"]), None),
        (reply(raw=[], contents={"fp32_contents": [1, 2]}), None),
        (reply(model_version="1"), None),
        (reply(model_version="2"), "other-version"),
        (b"", "no-outputs"),
        (reply(raw=[b""]), "bad-shape"),
        (reply(raw=[]), "bad-shape"),
        (reply(raw=[bytes(9)]), "bad-shape"),
        (reply(raw=[bytes(8)] * 2), "bad-shape"),
        (reply(shape=(-1, -2)), "bad-shape"),
        (reply("FP33"), "bad-shape"),
        (reply("BYTES", raw=[b"\1\0\0\0a"]), "bad-shape"),
        (reply("BYTES", raw=[b"\1\0\0\0a\2\0\0\0b"]), "bad-shape"),
        (reply(raw=[], contents={"fp32_contents": [1]}), "bad-shape"),
        (reply(raw=[], contents={"int_contents": [1, 2]}), "bad-shape"),
        (reply() + b"\x3a\x00", "unknown-field"),
        (reply()[:-1], "unknown-field"),
    ],
)
def test_why_a_reply_is_not_stored(message, reason):
    assert inspect_reply(message, "1")[1] == reason


def test_any_version_will_do_on_a_server_without_versions():
    assert inspect_reply(reply(model_version="2"), None)[1] is None


@given(st.text(), st.text() | st.just("long" * 5000))
def test_a_stored_reply_takes_the_next_callers_id(first, second):
    body, _ = inspect_reply(reply(id=first), "1")
    assert body == reply()
    restamped = Response.FromString(with_id(body, second.encode()))
    assert restamped == Response.FromString(reply(id=second))
