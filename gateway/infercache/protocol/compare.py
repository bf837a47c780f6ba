"""Whether two replies are the same answer, allowing for noise in their floats."""

import numpy as np

from infercache.config.reuse import Tolerance
from infercache.protocol.tensors import raw_from_typed, to_array
from infercache_protos import inference

_DEFAULT_TOLERANCES = {
    "FP64": (1e-3, 1e-4),
    "FP32": (1e-3, 1e-4),
    "FP16": (1e-2, 1e-3),
    "BF16": (5e-2, 1e-2),
}

_Output = inference.ModelInferResponse.InferOutputTensor


def same_answer(first: bytes, second: bytes, tolerance: Tolerance) -> bool:
    """Whether two replies agree within the tolerance. Both must have passed `inspect_reply`."""
    if first == second:
        return True
    one, other = (inference.ModelInferResponse.FromString(body) for body in (first, second))
    outputs, others = outputs_by_name(one), outputs_by_name(other)
    return (
        one.parameters == other.parameters
        and outputs.keys() == others.keys()
        and all(_same_output(*outputs[name], *others[name], tolerance) for name in outputs)
    )


def same_argmax(first: bytes, second: bytes) -> bool:
    """Whether float outputs peak alike along their last axis, and the others are equal."""

    def peaks(body: bytes) -> object:
        outputs = outputs_by_name(inference.ModelInferResponse.FromString(body))
        found = {}
        for name, (output, data) in outputs.items():
            if output.datatype in _DEFAULT_TOLERANCES and output.shape and output.shape[-1] > 1:
                scores = to_array(output.datatype, data).reshape(-1, output.shape[-1])
                data = scores.argmax(1).tobytes()
            found[name] = (output.datatype, tuple(output.shape), data)
        return found

    return first == second or peaks(first) == peaks(second)


def outputs_by_name(reply: inference.ModelInferResponse) -> dict[str, tuple[_Output, bytes]]:
    raw = reply.raw_output_contents
    return {
        out.name: (out, raw[index] if raw else raw_from_typed(out.datatype, out.contents))
        for index, out in enumerate(reply.outputs)
    }


def _same_output(
    one: _Output, data: bytes, other: _Output, other_data: bytes, tolerance: Tolerance
) -> bool:
    if (one.datatype, one.shape, one.parameters) != (other.datatype, other.shape, other.parameters):
        return False
    if data == other_data or one.datatype not in _DEFAULT_TOLERANCES:
        return data == other_data
    rtol, atol = _DEFAULT_TOLERANCES[one.datatype]
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    atol = atol if tolerance.atol is None else tolerance.atol
    values, other_values = (to_array(one.datatype, raw).astype(float) for raw in (data, other_data))
    with np.errstate(all="ignore"):
        return np.allclose(values, other_values, rtol, atol, equal_nan=True)
