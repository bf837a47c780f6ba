"""Two JSON bodies share a key exactly when they differ only in white space and ignored values."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from infercache.apis.json.request import read_json
from tests.fuzz.json_key import HEAD, WHOLE, as_spelt, json_key, less_ignored

BLANKS = st.sampled_from(["", " ", "\n\t", "\r\n"])
NAMES = st.sampled_from(['"id"', '"meta"', '"at"', '"items"', '"a"', '"meta.at"', '"\\u0069d"'])
SCALARS = st.sampled_from(
    ["1", "1.0", "1e0", "-0", "0", "true", "null", '""', '"1"', '" "', '"\\" "', '"\\\\"', '"é"']
)


def _containers(inner):
    def joined(opening, parts, closing):
        return [opening, *[token for part in parts for token in (",", *part)][1:], closing]

    member = st.tuples(NAMES, inner).map(lambda pair: [pair[0], ":", *pair[1]])
    objects = st.lists(member, max_size=3).map(lambda parts: joined("{", parts, "}"))
    return objects | objects | st.lists(inner, max_size=2).map(lambda p: joined("[", p, "]"))


TOKENS = st.recursive(SCALARS.map(lambda token: [token]), _containers, max_leaves=6)
SEEDED = settings(max_examples=400, derandomize=True, database=None, deadline=None)


def keyed(text):
    return read_json(HEAD, text.encode(), WHOLE).keyed


@SEEDED
@given(TOKENS, BLANKS)
def test_white_space_is_not_keyed(tokens, blank):
    spaced = blank.join(["", *tokens, ""])
    assert keyed(spaced) == keyed("".join(tokens))
    json_key(spaced.encode())


@SEEDED
@given(TOKENS, st.data())
def test_a_changed_token_changes_the_key_unless_it_is_ignored(tokens, data):
    at = data.draw(st.sampled_from(range(len(tokens))))
    if tokens[at] in "{}[],:":
        return
    is_name = tokens[at + 1 : at + 2] == [":"]
    changed = [*tokens[:at], data.draw(NAMES if is_name else SCALARS), *tokens[at + 1 :]]
    one, other = "".join(tokens), "".join(changed)
    if less_ignored(as_spelt(one.encode())) != less_ignored(as_spelt(other.encode())):
        assert keyed(one) != keyed(other)


@SEEDED
@given(st.lists(st.text(min_size=1), min_size=2, max_size=2), st.integers(), st.floats(0, 1e12))
def test_an_ignored_value_is_not_keyed(ids, whole, fraction):
    one = {"id": ids[0], "meta": {"at": whole}, "items": [{"x": 1, "id": ids[1]}]}
    other = {"meta": {"at": fraction}, "items": [{"id": ids[0], "x": 1}], "id": ids[1]}
    assert keyed(json.dumps(one)) == keyed(json.dumps(other, indent=2))
