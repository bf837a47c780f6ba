"""Finds the prompt in a request."""

import numpy as np

from infercache.config.prefixes import Prompt
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    element_count,
    raw_from_typed,
    to_array,
    too_many_integers,
)

TOKEN_DATATYPES = ("INT32", "INT64", "UINT32", "UINT64")
_MAX_BYTES = 4 << 20
"""The largest prompt, as text or as token ids at four bytes each."""


def prompt_of(request: InferRequest, input_name: str) -> Prompt | None:
    """Returns the prompt in an input's first row, or None if it is absent, malformed or huge."""
    inputs = request.envelope.parsed.inputs
    index = next((i for i, tensor in enumerate(inputs) if tensor.name == input_name), None)
    if index is None or (request.tensors and len(request.tensors) != len(inputs)):
        return None
    tensor = inputs[index]
    if tensor.datatype not in ("BYTES", *TOKEN_DATATYPES) or too_many_integers([tensor]):
        return None
    tensors = request.tensors
    raw = tensors[index] if tensors else raw_from_typed(tensor.datatype, tensor.contents)
    if tensor.datatype == "BYTES":
        text = raw[4 : 4 + int.from_bytes(raw[:4], "little")]
        return Prompt(bytes(text), is_text=True) if 0 < len(text) <= _MAX_BYTES else None
    count = element_count(tensor.shape)
    if not count or not tensor.shape or len(raw) != count * DATATYPES[tensor.datatype].width:
        return None
    length = count // tensor.shape[0] if len(tensor.shape) > 1 else count
    if 4 * length > _MAX_BYTES:
        return None
    return Prompt(to_array(tensor.datatype, raw)[:length].astype(np.dtype("<i4")).tobytes(), False)
