"""The reader of server-sent events, against streams written in each way that is allowed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.apis.openai_chat.events import events_in

lines = st.binary().filter(lambda line: b"\n" not in line and b"\r" not in line)
events = st.lists(st.tuples(lines, st.lists(lines, min_size=1, max_size=3)), max_size=5)
endings = st.sampled_from([b"\n", b"\r\n", b"\r"])
noises = st.sampled_from([[], [b": keep-alive"], [b"id: 7", b"retry: 10"], [b":"]])


def written(sent, ending, noise):
    rows = []
    for name, data in sent:
        rows += [*noise, b"event: " + name, *[b"data: " + line for line in data], b""]
    return b"".join(row + ending for row in rows)


@given(events, endings, noises, st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_the_events_that_were_written_are_read(sent, ending, noise, mark):
    read = events_in(mark + written(sent, ending, noise))
    assert read == [(name, b"\n".join(data)) for name, data in sent]


@given(events.filter(bool), st.data())
def test_a_stream_that_is_cut_never_reads_as_all_of_its_events(sent, data):
    stream = written(sent, b"\n", [])
    whole, cut = events_in(stream), stream[: data.draw(st.integers(0, len(stream) - 1))]
    try:
        read = events_in(cut)
    except ValueError:
        return
    assert read != whole


def test_a_stream_that_ends_inside_an_event_is_refused():
    with pytest.raises(ValueError, match="inside an event"):
        events_in(b"data: a\n\ndata:b\n")
