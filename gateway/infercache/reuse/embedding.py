"""Gets the vector of a request: its own input, or what a cheaper model makes of that input."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infercache.cache.plan import Query, Role
from infercache.config.reuse import Similar
from infercache.models.table import ModelTable
from infercache.protocol.digest import length_prefixed
from infercache.protocol.kserve.compare import Outputs
from infercache.protocol.kserve.request import InferRequest, read_request, tensors_in
from infercache.protocol.kserve.response import inspect_reply
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    element_count,
    raw_if_lossless,
    to_array,
    too_many_integers,
)
from infercache.protocol.outcome import settled
from infercache.reuse.steps import Infer
from infercache.upstream.facts import ModelFacts
from infercache_protos import inference

Vector = NDArray[np.float32]

_MAX_DIMENSIONS = 1 << 16
_LARGEST_NORM = 1e18
"""The longest vector that is used, as the square of its length must fit a float."""


async def embed(
    query: Query, how: Similar, index: int, models: ModelTable, infer: Infer
) -> tuple[Vector, bytes] | None:
    """Returns the vector of the input at `index`, and bytes that name its vector space.

    Returns None if there is no usable vector.
    """
    request = tensors_in(query.request)
    tensor = request.envelope.parsed.inputs[index]
    if how.embed_with is None:
        if too_many_integers([tensor]):
            return None
        raw = request.tensors[index] if request.tensors else raw_if_lossless(tensor)
        vector = _usable(tensor.datatype, tensor.shape, raw)
        return None if vector is None else (vector, b"")
    model = await models.look_up(how.embed_with)
    facts, version = model.policy.facts, model.policy.version_for("")
    if facts is None or facts.obstacle:
        return None
    space = facts.fingerprint + (version.keyspace.digest if version else b"")
    asking = _request_to(facts, request, how, index)
    outcome = await settled(infer(query.api, query.call, asking, model, Role.EMBEDDER))
    if outcome.code or inspect_reply(outcome.body, None)[1]:
        return None
    outputs = Outputs(outcome.body)
    name = how.embed_output or next(iter(outputs.tensors))
    output = outputs.tensors.get(name)
    if output is None or (not how.embed_output and len(outputs.tensors) > 1):
        return None
    raw = None if too_many_integers([output]) else outputs.raw(name)
    if (vector := _usable(output.datatype, output.shape, raw)) is None:
        return None
    names = model.name, outputs.reply.model_version, how.embed_input or "", name, str(len(vector))
    return vector, length_prefixed(space, *names)


def _request_to(
    embedder: ModelFacts, request: InferRequest, how: Similar, index: int
) -> InferRequest:
    """Makes the request that asks the embedding model for one input's vector.

    Unless `embed_input` says, the input takes the name of that model's only input, or keeps its
    own.
    """
    config, tensor = embedder.config, request.envelope.parsed.inputs[index]
    only = config.input[0].name if config and len(config.input) == 1 else None
    asking = inference.ModelInferRequest(model_name=embedder.name, inputs=[tensor])
    asking.inputs[0].name = how.embed_input or only or how.input
    raw = request.tensors[index : index + 1]
    return read_request(with_fields(asking.SerializeToString(), REQUEST_RAW_TAG, raw))


def _usable(datatype: str, shape: Sequence[int], raw: bytes | memoryview | None) -> Vector | None:
    """Converts a tensor to a vector that can be searched for.

    Returns None if the tensor is not numbers, is the wrong size, is all zeros or is not finite.
    """
    if len(shape) > 1 and shape[0] > 1:
        return None  # a batch: its other rows would hide one that is far away
    count = element_count(shape)
    width = DATATYPES[datatype].width if datatype in DATATYPES else 0
    if (
        raw is None
        or not width
        or not count
        or count > _MAX_DIMENSIONS
        or len(raw) != count * width
    ):
        return None
    with np.errstate(all="ignore"):
        vector = to_array(datatype, raw).astype(np.float32)
        return vector if 1 / _LARGEST_NORM < np.linalg.norm(vector) < _LARGEST_NORM else None
