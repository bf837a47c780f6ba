"""Gets the vector of a request: its own input, or what a cheaper model makes of that input."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from infercache.cache.outcome import Answer, settled
from infercache.cache.path import Pending
from infercache.cache.query import Query
from infercache.config.reuse import Similar
from infercache.models.state import Model
from infercache.models.table import Models
from infercache.protocol.call import Call
from infercache.protocol.compare import outputs_by_name
from infercache.protocol.digest import length_prefixed
from infercache.protocol.request import Request, RequestReader
from infercache.protocol.response import inspect_reply
from infercache.protocol.tensors import DATATYPES, element_count, raw_if_lossless, to_array
from infercache_protos import inference

Vector = NDArray[np.float32]

_MAX_DIMENSIONS = 1 << 16
_LARGEST_NORM = 1e18
"""Its square must fit a float."""


class Embedding:
    def __init__(
        self, models: Models, answer: Callable[[Call, Request, Model], Answer | Pending]
    ) -> None:
        self._models = models
        self._answer = answer
        self._reader = RequestReader()

    async def of(self, query: Query, how: Similar, index: int) -> tuple[Vector, bytes] | None:
        """The vector of the input at `index`, and what names the space that it is in."""
        request = query.request
        tensor = request.envelope.parsed.inputs[index]
        if how.embed_with is None:
            raw = request.tensors[index] if request.tensors else raw_if_lossless(tensor)
            vector = _usable(tensor.datatype, tensor.shape, raw)
            return None if vector is None else (vector, b"")
        model = await self._models.look_up(how.embed_with)
        scope = model.scope_for("")
        if model.facts is None or model.facts.obstacle:
            return None
        space = model.facts.fingerprint + (scope.keyspace.digest if scope else b"")
        pending = self._answer(query.call, self._request_to(model, request, how, index), model)
        answer = await settled(pending)
        if answer.code or inspect_reply(answer.body, None)[1]:
            return None
        reply = inference.ModelInferResponse.FromString(answer.body)
        outputs = outputs_by_name(reply)
        name = how.embed_output or next(iter(outputs))
        if name not in outputs or (not how.embed_output and len(outputs) > 1):
            return None
        output, data = outputs[name]
        vector = _usable(output.datatype, output.shape, data)
        if vector is None:
            return None
        names = model.name, reply.model_version, how.embed_input or "", name, str(len(vector))
        return vector, length_prefixed(space, *names)

    def _request_to(self, model: Model, request: Request, how: Similar, index: int) -> Request:
        """Unless told, the input keeps its name, or takes that of the model's only input."""
        config = model.facts.config if model.facts else None
        only = config.input[0].name if config and len(config.input) == 1 else None
        asking = inference.ModelInferRequest(
            model_name=model.name, inputs=[request.envelope.parsed.inputs[index]]
        )
        asking.inputs[0].name = how.embed_input or only or how.input
        if request.tensors:
            asking.raw_input_contents.append(bytes(request.tensors[index]))
        return self._reader.read(asking.SerializeToString())


def _usable(datatype: str, shape: Sequence[int], raw: bytes | memoryview | None) -> Vector | None:
    """None for one that is not numbers, is the wrong size, is all zeros or is not finite."""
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
