"""What must hold of a JSON route's key for any bytes, with the standard parser as the judge."""

import json

from infercache.apis.json.echoes import EchoError, check_unquoted, filled, with_holes
from infercache.apis.json.request import Layout, read_json
from infercache.apis.post import PostHead
from infercache.config.routes import Route

IGNORED = ("id", "meta.at", "items.id")
HEAD = PostHead("m", "", "/m", [])
WHOLE = Layout(Route(path="/m", api="json", ignore_fields=IGNORED))
BATCHED = Layout(
    Route(path="/m", api="json", ignore_fields=IGNORED, batch={"request": "items", "response": "."})
)


def as_spelt(text):
    """Parses JSON as the most exacting server would: keys in order, and numbers as written."""
    return json.loads(
        text.decode("utf-8", "surrogateescape"),
        object_pairs_hook=tuple,
        parse_int=str.encode,
        parse_float=str.encode,
    )


def less_ignored(value, path=""):
    """Drops the ignored fields from what `as_spelt` has read."""
    if isinstance(value, list):
        return [less_ignored(each, path) for each in value]
    if not isinstance(value, tuple):
        return value
    return tuple(
        (name, less_ignored(each, f"{path}{name}." if "." not in name else "?"))
        for name, each in value
        if "." in name or path + name not in IGNORED
    )


def json_key(data):
    """What is keyed is the whole body, or lacks only ignored fields; a batch is cut losslessly."""
    request = read_json(HEAD, data, WHOLE)
    if request is None:
        return
    try:
        sent = as_spelt(data)
    except RecursionError:
        return
    keyed = as_spelt(request.keyed.partition(b"\0")[0])
    assert keyed == (less_ignored(sent) if request.ignored else sent)
    batched = read_json(HEAD, data, BATCHED)
    if batched.rows:
        assert as_spelt(batched.batch().part(range(batched.rows)).body) == sent
    try:
        echoed = with_holes(request.text, request.ignored)
        check_unquoted(echoed, request.ignored)
    except EchoError:
        return
    assert json.loads(filled(echoed, request.ignored).decode("utf-8", "replace")) == json.loads(
        data.decode("utf-8", "replace")
    )


def json_seeds():
    return [
        b'{"id": "abcd", "text": "a \\"b\\" \\u00e9", "meta": {"at": 1.50, "n": -0}}',
        b'{"items": [{"id": 7, "x": [1e2]}, [{"id": null}], "s"], "k": true}',
        b'{"id": 1, "id": 2, "items": []}',
        b'[{"id": {"a": ["b"]}}, {}]',
    ]
