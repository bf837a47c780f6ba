"""Embeddings survive being cut into rows and put together again."""

import json

from hypothesis import given
from hypothesis import strategies as st

from infercache.protocol.kserve.rows import Batch, join_replies, split_reply
from infercache.protocol.posts.embeddings_reply import reply_by_input, response_from
from infercache.protocol.posts.embeddings_request import body_for, inputs_of, read_embeddings
from infercache.protocol.posts.post import Posting

numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**63), 2**63 - 1)
words = st.text(st.characters(codec="utf-8", min_codepoint=1))
scalars = st.none() | st.booleans() | words | numbers
TAKEN = ("input", "late_chunking", "data", "usage")
names = words.filter(lambda name: name not in TAKEN)
texts = st.lists(st.text(min_size=1), min_size=1)
tokens = st.lists(st.lists(st.integers(), min_size=1), min_size=1)


@given(texts | tokens, st.dictionaries(names, scalars | st.dictionaries(names, scalars)))
def test_a_row_of_a_request_asks_for_its_input_with_the_same_fields(inputs, fields):
    body = json.dumps({**fields, "input": inputs}).encode()
    row = Batch(read_embeddings(Posting("m", "/e", ()), body)).row(len(inputs) - 1)
    sent = body_for(row.envelope.parsed, inputs_of(row.envelope.parsed, row.tensors[0]))
    assert json.loads(sent) == {**fields, "input": inputs[-1:]}


@given(
    st.lists(st.tuples(st.lists(numbers) | words, st.integers(1, 999)), min_size=1),
    st.dictionaries(names, scalars, max_size=3),
    st.integers(0, 10**6),
)
def test_a_response_is_the_same_once_its_rows_are_joined(rows, fields, tokens):
    rows = [row for row in rows if len(row[0]) == len(rows[0][0])]
    data = [{"index": at, "embedding": vector} for at, (vector, _) in enumerate(rows)]
    document = {**fields, "data": data, "usage": {"all": tokens, "of": {"a": 3, "b": None}}}
    reply = reply_by_input(b"a: \xe9\r\n", json.dumps(document).encode(), [n for _, n in rows], "")
    head, body = response_from(join_replies(split_reply(reply, len(rows))))
    assert (head, repr(json.loads(body))) == (b"a: \xe9\r\n", repr(document))
