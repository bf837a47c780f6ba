"""Embeddings survive being cut into rows and put together again."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.apis.openai_embeddings.request import InputBatch, read_embeddings
from infercache.apis.openai_embeddings.response import cut_response, join_rows, rows_in
from infercache.apis.post import PostHead
from infercache.protocol.headers import KeyedHeaders
from tests.stores.test_post_formats import SPACE

numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**63), 2**63 - 1)
words = st.text(st.characters(codec="utf-8", min_codepoint=1))
scalars = st.none() | st.booleans() | words | numbers
TAKEN = ("input", "late_chunking", "data", "usage")
names = words.filter(lambda name: name not in TAKEN)
texts = st.lists(st.text(min_size=1), min_size=1)
tokens = st.lists(st.lists(st.integers(), min_size=1), min_size=1)


@given(texts | tokens, st.dictionaries(names, scalars | st.dictionaries(names, scalars)))
def test_a_row_of_a_request_asks_for_its_input_with_the_same_fields(inputs, fields):
    body = json.dumps({**fields, "input": inputs}, ensure_ascii=False).encode()
    part = InputBatch(read_embeddings(PostHead("m", "", "/e", []), body)).part([len(inputs) - 1])
    assert json.loads(part.body) == {**fields, "input": inputs[-1:]}


@pytest.mark.parametrize(
    "written",
    [
        *("7", "null", '""', "[]", "[[]]", "[[1], []]", "[1.0]", "[1e3]", "[true]", '[1, "2"]'),
        *('["a", 1]', '["a", ""]', '[["1"]]', "[[1], 2]", "[1, [2]]", "[[[1]]]", "[1,]", "{}"),
        *('"\\ud800"', '"a", "input": "b"', '"a", "b": {"c": 1, "c": 2}', '"a", "b": 1e999'),
    ],
)
def test_only_texts_and_token_ids_are_read_as_inputs(written):
    assert read_embeddings(PostHead("m", "", "/e", []), b'{"input": %b}' % written.encode()) is None


def test_requests_with_the_same_fields_are_keyed_by_their_own_path_and_kind():
    def key(path, text):
        read = read_embeddings(PostHead("m", "", path, []), b'{"input": %b, "model": "e"}' % text)
        return InputBatch(read).keys(SPACE, KeyedHeaders(()))[0]

    first = key("/e", b"[1, 2]")
    assert len({first, key("/e", b'"[1,2]"'), key("/e?a", b'"[1,2]"'), key("/e?a", b"[1,2]")}) == 4
    assert key("/e", b"[[1,2]]") == first


@given(
    st.lists(st.tuples(st.lists(numbers) | words, st.integers(1, 999)), min_size=1),
    st.dictionaries(names, scalars, max_size=3),
    st.integers(0, 10**6),
)
def test_a_response_is_the_same_once_its_rows_are_joined(rows, fields, tokens):
    rows = [row for row in rows if len(row[0]) == len(rows[0][0])]
    data = [{"index": at, "embedding": vector} for at, (vector, _) in enumerate(rows)]
    document = {**fields, "data": data, "usage": {"all": tokens, "of": {"a": 3, "b": None}}}
    cut = cut_response(b"a: \xe9\r\n", json.dumps(document).encode(), [n for _, n in rows], "")
    head, pieces = join_rows(rows_in(b"".join(row.stored() for row in cut)), "")
    assert (head, repr(json.loads(b"".join(pieces)))) == (b"a: \xe9\r\n", repr(document))
