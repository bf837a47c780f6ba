"""Reads what releases stored while every request was kept as a ModelInfer message.

A POST to a route was a request with the parameters `format`, `path` and `header NAME`, and one
tensor. A REST inference was the gRPC call that it translates to. docs/formats.md has the details.
"""

import json
from dataclasses import replace
from typing import NamedTuple

import orjson

from infercache.apis import opaque
from infercache.apis.http import HttpApi
from infercache.apis.kserve import rest
from infercache.apis.kserve.rest_body import RestBody
from infercache.apis.multipart import Upload
from infercache.apis.openai_embeddings.api import OPENAI_EMBEDDINGS
from infercache.apis.openai_embeddings.request import Embeddings
from infercache.apis.openai_embeddings.response import REQUEST_ID_MARK, cut_response, rows_in
from infercache.apis.post import Post, PostHead, as_post
from infercache.apis.registry import read_post
from infercache.cache.plan import Query
from infercache.config.routes import CHAT, JSON
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.kserve.compare import Outputs
from infercache.protocol.kserve.request import InferRequest, read_request
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.infer_reply import write_infer
from infercache.protocol.kserve.rest.infer_request import RestRequest, read_infer
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields
from infercache.protocol.kserve.tensors import pack_elements, unpack_elements
from infercache.protocol.terms import terms_of
from infercache_backends.entry import Entry
from infercache_protos import inference

_FORMAT = "1"
_HEADER = "header "


class Upgraded(NamedTuple):
    """An old answer as it is stored today, and the header lines that came with it."""

    body: bytes
    head: bytes = b""


def old_requests(query: Query) -> tuple[list[InferRequest], KeyedHeaders]:
    """Rebuilds the request that earlier releases keyed for each of a query's keys.

    Returns those requests, and the headers that were keyed with them. The list is empty if no
    release stored a right answer for the query.
    """
    request, headers = query.request, query.call.keyed
    if query.api.name in (CHAT, JSON) or as_post(request).head.method != "POST":
        return [], headers
    if isinstance(request, rest.RestInference):
        as_grpc = [(n, v.rstrip(b"=") if n.endswith(b"-bin") else v) for n, v in headers.pairs]
        headers = KeyedHeaders(tuple(each for each in as_grpc if each[0] != b"accept"))
        return [read.request] if (read := _translated(query, request)) else [], headers
    if isinstance(request, Embeddings):
        batches = [request.inputs] if query.batch is None else [[e] for e in request.inputs]
        return [_as_inference(request, inputs) for inputs in batches], headers
    return [_as_inference(request, None)] if isinstance(request, Post) else [], headers


def upgraded(query: Query, entry: Entry, is_a_recording: bool) -> Entry | None:
    """Rewrites an old entry as it would be stored today. None if today it would not be.

    A recording's entry is kept whatever its caching headers say.
    """
    try:
        today = _answer(query, entry.body)
    except (ValueError, LookupError):
        return None
    if today is None or is_a_recording:
        return today and replace(entry, body=today.body)
    assert isinstance(query.api, HttpApi)
    ignored = query.api.ignored_headers(query.model)
    headers = [line.partition(b": ")[::2] for line in today.head.splitlines()]
    terms = terms_of([each for each in headers if each[0].lower() not in ignored], entry.created)
    if terms is None or not terms.fit(query.version.keyspace.header_filter):
        return None
    fresh_until = min(entry.fresh_until, entry.created + terms.lifetime)
    return replace(entry, body=today.body, fresh_until=fresh_until)


def has_a_callers_id(query: Query, answer: bytes) -> bool:
    """Whether a new embeddings answer has an `id` made from its caller's X-Request-Id.

    If so, the old answers hold their first callers' ids, and must not be served.
    """
    is_embeddings = query.api is OPENAI_EMBEDDINGS
    return is_embeddings and REQUEST_ID_MARK in str(rows_in(answer)[0].fields.get("id"))


def _answer(query: Query, stored: bytes) -> Upgraded | None:
    """Rewrites an old answer. None if it was empty. Raises ValueError or LookupError."""
    if isinstance(query.request, rest.RestInference):
        return _rest_answer(query, query.request, stored)
    if isinstance(query.request, Embeddings):
        return _embeddings_answer(Outputs(stored))
    head, body = (bytes(Outputs(stored).raw(name)) for name in ("http.head", "http.body"))
    is_compressed = b"content-encoding" in head.lower()
    if isinstance(upload := query.request, Upload) and (
        is_compressed or upload.is_quoted_in(head + body)
    ):
        return None  # today's key has no boundary
    return Upgraded(opaque.stored_form(head, body), head) if body else None


def pinned_post(request: InferRequest) -> tuple[HttpApi, Post] | None:
    """Returns the POST that an old pin's request stands for; None if it is an inference."""
    parameters, inputs = request.envelope.parsed.parameters, request.envelope.parsed.inputs
    if not ("path" in parameters and "format" in parameters and len(request.tensors) == 1):
        return None
    headers = [
        (name.removeprefix(_HEADER).encode("latin-1"), value.string_param.encode("latin-1"))
        for name, value in parameters.items()
        if name.startswith(_HEADER)
    ]
    head = PostHead(request.model_name, "", parameters["path"].string_param, headers)
    if "fields" not in parameters:
        return opaque.OPAQUE_API, opaque.read_opaque(head, bytes(request.tensors[0]))
    texts = unpack_elements(request.tensors[0], inputs[0].shape[0])
    given = [each.decode() if inputs[0].name == "text" else json.loads(each) for each in texts]
    fields = json.loads(parameters["fields"].string_param) | {"input": given}
    return read_post(OPENAI_EMBEDDINGS, head, json.dumps(fields).encode())


def _as_inference(post: Post, inputs: list[bytes] | None) -> InferRequest:
    """Writes a POST as the ModelInfer request that earlier releases made of it.

    Its tensor is `inputs`, for some of an embeddings request's inputs, or else the body.
    """
    request = inference.ModelInferRequest(model_name=post.model_name)
    request.parameters["format"].string_param = _FORMAT
    request.parameters["path"].string_param = post.head.target
    for name in dict(post.head.of_the_body):
        if inputs is None or name != b"accept-encoding":
            value = post.head.header(name).decode("latin-1")
            request.parameters[_HEADER + name.decode("latin-1")].string_param = value
    if isinstance(post, Embeddings) and inputs is not None:
        request.parameters["fields"].string_param = post.fields
        request.inputs.add(name=post.kind, datatype="BYTES", shape=[len(inputs)])
    else:
        request.inputs.add(name="body", datatype="UINT8")
    tensor = post.body if inputs is None else pack_elements(inputs)
    envelope = request.SerializeToString(deterministic=True)
    return read_request(with_fields(envelope, REQUEST_RAW_TAG, [tensor]))


def _translated(query: Query, request: rest.RestInference) -> RestRequest | None:
    """Translates a REST inference to gRPC, as earlier releases did. None if that fails.

    It is also None unless the server is Triton, as other servers' models see the two differently.
    """
    facts = query.model.policy.facts
    if facts is None or not query.model.policy.is_triton:
        return None
    names = request.model_name, request.version
    try:
        return read_infer(request.plain, request.json_length, *names, Dialect.TRITON, facts.config)
    except UntranslatableError:
        return None


def _rest_answer(query: Query, request: rest.RestInference, stored: bytes) -> Upgraded | None:
    """Rewrites an old gRPC reply as the stored answer to a REST inference."""
    if (read := _translated(query, request)) is None:
        return None
    body, json_length = write_infer(stored, read.form)
    kind = b"application/json" if json_length is None else b"application/octet-stream"
    parts = RestBody(body, json_length or len(body))
    head = b"content-type: %b\r\n" % kind
    return Upgraded(rest.stored_form(head, body, json_length or 0, parts, (False, True, False)))


def _embeddings_answer(outputs: Outputs) -> Upgraded:
    """Rewrites an old embeddings answer, whose rows were kept as tensors."""
    count, rows = outputs.tensors["http.item"].shape[0], []
    items, rests = (
        unpack_elements(outputs.raw(name), count) for name in ("http.item", "http.rest")
    )
    for item, rest_of_it in zip(items, rests, strict=True):
        lines, fields = orjson.loads(rest_of_it)
        fields["data"] = orjson.Fragment(b'[{"index":0,%b]' % item[1:])
        rows += cut_response(lines.encode("latin-1"), orjson.dumps(fields), [1], "")
    return Upgraded(b"".join(row.stored() for row in rows), rows[0].head.encode("latin-1"))
