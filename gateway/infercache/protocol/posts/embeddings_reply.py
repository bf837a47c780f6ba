"""An OpenAI-style embeddings response as a reply with a row for each input, and back."""

import uuid
from itertools import accumulate, pairwise
from typing import Any

import orjson
import simdjson

from infercache.protocol.kserve.compare import Outputs
from infercache.protocol.kserve.scan import REPLY_RAW_TAG, with_fields
from infercache.protocol.kserve.tensors import pack_elements, unpack_elements
from infercache.protocol.posts.stored import BY_INPUT
from infercache_protos import inference

_MAX_REST_BYTES = 4096
"""Each row repeats what the response says beside its items."""


_REQUEST_ID = "\0"
"""Stands in a stored `id` where the first caller's X-Request-Id stood. No stored text has a NUL."""


def reply_by_input(head: bytes, body: bytes, weights: list[int], request_id: str) -> bytes:
    """Empty unless the response has an item for each input, and no other list or object."""
    try:
        items, rest, dimensions = _read(body, len(weights))
        if request_id and isinstance(made := rest.get("id"), str) and request_id in made:
            rest["id"] = _REQUEST_ID.join(made.rsplit(request_id, 1))
        usages = _shares(rest.get("usage"), weights)
        lines = head.decode("latin-1")
        rests = [orjson.dumps([lines, _with_usage(rest, usage)]) for usage in usages]
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError):
        return b""
    if len(rests[0]) > _MAX_REST_BYTES:
        return b""
    reply = _describing(rest, dimensions)
    for name in BY_INPUT:
        reply.outputs.add(name=name, datatype="BYTES", shape=[len(items)])
    return with_fields(reply.SerializeToString(), REPLY_RAW_TAG, map(pack_elements, (items, rests)))


def with_traits(stored: bytes) -> tuple[bytes, bytes]:
    """Adds the model and the vectors' length to a reply that a release stored without them.

    Returns it, and its header lines.
    """
    outputs = Outputs(stored)
    count = outputs.tensors[BY_INPUT[0]].shape[0]
    item, rest = (orjson.loads(unpack_elements(outputs.raw(name), count)[0]) for name in BY_INPUT)
    reply = _describing(rest[1], _dimensions(item["embedding"]))
    reply.outputs.extend(outputs.reply.outputs)
    upgraded = with_fields(reply.SerializeToString(), REPLY_RAW_TAG, map(outputs.raw, BY_INPUT))
    return upgraded, rest[0].encode("latin-1")


def _describing(rest: dict[str, Any], dimensions: int) -> inference.ModelInferResponse:
    """Rows join only if their parameters are equal, so vectors of two models are never mixed."""
    reply = inference.ModelInferResponse()
    reply.parameters["vectors"].string_param = f"{dimensions} of {rest.get('model')!a}"
    return reply


def _dimensions(embedding: Any) -> int:
    """The length of a vector; or of the first, where an input has one for each token."""
    if isinstance(embedding, str):
        return len(embedding)
    if not isinstance(embedding, list | simdjson.Array) or not len(embedding):
        return 0
    first = embedding[0]
    if isinstance(first, dict | simdjson.Object):  # a sparse vector, whose length says nothing
        return 0
    return len(first) if isinstance(first, list | simdjson.Array) else len(embedding)


def response_from(reply: bytes, request_id: str = "") -> tuple[bytes, bytes]:
    """The header lines and the body. What is said once is taken from the first row."""
    outputs = Outputs(reply)
    count = outputs.tensors[BY_INPUT[0]].shape[0]
    items, rests = (unpack_elements(outputs.raw(name), count) for name in BY_INPUT)
    rows = [orjson.loads(each) for each in rests]
    lines, rest = rows[0]
    if isinstance(made := rest.get("id"), str) and _REQUEST_ID in made:
        rest["id"] = made.replace(_REQUEST_ID, request_id or uuid.uuid4().hex)
    data = b",".join([b'{"index":%d,%b' % (at, item[1:]) for at, item in enumerate(items)])
    rest = _with_usage(rest, _total([each.get("usage") for _, each in rows]))
    return lines.encode("latin-1"), orjson.dumps(rest | {"data": orjson.Fragment(b"[%b]" % data)})


def _read(body: bytes, count: int) -> tuple[list[bytes], dict[str, Any], int]:
    """The items, in order and less their `index`; the other fields; and the vectors' length."""
    if b"\\u0000" in body:  # the parser looks a key up only as far as a NUL
        raise ValueError
    document: Any = simdjson.Parser().parse(body)
    items, lengths = {}, set()
    for item in document["data"]:
        if type(index := item["index"]) is not int or item["embedding"] is None:
            raise ValueError
        lengths.add(_dimensions(item["embedding"]))
        items[index] = orjson.dumps({key: _as_text(item[key]) for key in item if key != "index"})
    rest = {key: None if key == "data" else document[key] for key in document}
    if isinstance(usage := rest.get("usage"), simdjson.Object):
        rest["usage"] = usage.as_dict()
    is_nested = any(isinstance(each, simdjson.Object | simdjson.Array) for each in rest.values())
    if is_nested or len(document["data"]) != count or len(lengths) > 1:
        raise ValueError
    return [items[index] for index in range(count)], rest, lengths.pop()


def _as_text(value: Any) -> Any:
    """A vector's numbers never become Python's."""
    is_nested = isinstance(value, simdjson.Object | simdjson.Array)
    return orjson.Fragment(value.mini) if is_nested else value


def _with_usage(rest: dict[str, Any], usage: object) -> dict[str, Any]:
    return rest | {"usage": usage} if "usage" in rest else rest


def _shares(usage: Any, weights: list[int]) -> list[Any]:
    """Each input's part of every count. Whole numbers add up exactly."""
    if isinstance(usage, dict):
        columns = {key: _shares(value, weights) for key, value in usage.items()}
        return [{key: each[row] for key, each in columns.items()} for row in range(len(weights))]
    whole = sum(weights)
    if type(usage) is int:
        ends = [(usage * so_far + whole // 2) // whole for so_far in accumulate(weights)]
        return [end - start for start, end in pairwise([0, *ends])]
    return [usage * each / whole if type(usage) is float else usage for each in weights]


def _total(usages: list[Any]) -> Any:
    first = usages[0]
    if isinstance(first, dict):
        whole = [each for each in usages if isinstance(each, dict)]
        return {key: _total([each.get(key) for each in whole]) for key in first}
    numbers = [each for each in usages if type(each) in (int, float)]
    return sum(numbers) if type(first) in (int, float) else first
