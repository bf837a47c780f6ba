"""An OpenAI-style embeddings request as a batch with a row for each input, and back."""

import json
from typing import Any

from infercache.protocol.kserve.request import InferRequest, read_request
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields
from infercache.protocol.kserve.tensors import pack_elements, unpack_elements
from infercache.protocol.posts.post import Embeddings, Post, Posting
from infercache_protos import inference

TEXT, TOKENS = "text", "tokens"
_MAX_INPUTS = 2048
_MAX_BODY_BYTES = 2 << 20
"""The parser holds the interpreter for as long as it runs, even in a thread."""


def read_embeddings(posting: Posting, body: bytes) -> InferRequest:
    """A body that some server might read in another way is left whole."""
    headers = dict(posting.of_the_message)
    charset = headers.get("content-type", "").lower().partition("charset=")[2].strip('"')
    if len(body) > _MAX_BODY_BYTES or "content-encoding" in headers or charset not in ("", "utf-8"):
        return Post(posting, body)
    try:
        fields = _DECODER.decode(body.decode())
        kind, inputs = _take_inputs(fields)
        others = _ENCODER.encode(dict(sorted(fields.items())))
    except (ValueError, RecursionError):
        return Post(posting, body)
    headers.pop("accept-encoding", None)  # the response has to be read
    request = posting.opening(headers)
    request.parameters["fields"].string_param = others
    request.inputs.add(name=kind, datatype="BYTES", shape=[len(inputs)])
    envelope = request.SerializeToString(deterministic=True)
    message = with_fields(envelope, REQUEST_RAW_TAG, [pack_elements(inputs)])
    return Embeddings(read_request(message), posting, body)


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_unrepeated)
_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def _take_inputs(fields: object) -> tuple[str, list[bytes]]:
    """Takes them out of the fields. Raises ValueError unless each stands alone."""
    given = fields.pop("input", None) if isinstance(fields, dict) else None
    if not (isinstance(fields, dict) and given and isinstance(given, str | list)):
        raise ValueError
    inputs: list[Any] = [given] if isinstance(given, str) or type(given[0]) is int else given
    # A list of the same length may say something of each input; late chunking joins them.
    has_twin = any(isinstance(each, list) and len(each) == len(inputs) for each in fields.values())
    if len(inputs) > _MAX_INPUTS or fields.get("late_chunking") or (has_twin and len(inputs) > 1):
        raise ValueError
    if all(each and isinstance(each, str) for each in inputs):
        return TEXT, [each.encode() for each in inputs]
    if all(isinstance(each, list) and set(map(type, each)) == {int} for each in inputs):
        return TOKENS, [_ENCODER.encode(each).encode() for each in inputs]
    raise ValueError


def inputs_of(request: inference.ModelInferRequest, raw: bytes | memoryview) -> list[bytes]:
    return unpack_elements(raw, request.inputs[0].shape[0])


def body_for(request: inference.ModelInferRequest, inputs: list[bytes]) -> bytes:
    """The body that asks for these inputs."""
    if request.inputs[0].name == TEXT:
        inputs = [json.dumps(each.decode(), ensure_ascii=False).encode() for each in inputs]
    others = request.parameters["fields"].string_param.encode()[1:]
    return b'{"input":[%b]%b%b' % (b",".join(inputs), b"," * (others != b"}"), others)


def weights_of(request: inference.ModelInferRequest, inputs: list[bytes]) -> list[int]:
    """In proportion to their tokens, as near as can be told without a tokenizer."""
    if request.inputs[0].name == TOKENS:
        return [each.count(b",") + 1 for each in inputs]
    return [len(each) + 8 for each in inputs]  # most models add two tokens, of about 4 bytes each
