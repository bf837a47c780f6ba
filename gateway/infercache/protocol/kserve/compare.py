"""Whether two replies are the same answer, allowing for noise in their floats."""

from collections.abc import Iterator

import numpy as np

from infercache.config.reuse import Tolerance
from infercache.protocol.kserve.scan import REPLY_RAW_TAG, scan
from infercache.protocol.kserve.tensors import raw_from_typed, to_array
from infercache_protos import inference

QUICK_BYTES = 4 << 20
_BYTES_AT_ONCE = 1 << 17
_DEFAULT_TOLERANCES = {
    "FP64": (1e-3, 1e-4),
    "FP32": (1e-3, 1e-4),
    "FP16": (1e-2, 1e-3),
    "BF16": (5e-2, 1e-2),
}


def same_answer(first: bytes, second: bytes, tolerance: Tolerance) -> bool:
    """Whether two replies agree within the tolerance. Both must have passed `inspect_reply`."""
    if first == second:
        return True
    one, other = Outputs(first), Outputs(second)
    return (
        one.reply.parameters == other.reply.parameters
        and one.tensors.keys() == other.tensors.keys()
        and all(_same_output(one, other, name, tolerance) for name in one.tensors)
    )


def same_argmax(first: bytes, second: bytes) -> bool:
    """Whether float outputs peak alike along their last axis, and the others are equal."""
    if first == second or max(len(first), len(second)) > QUICK_BYTES:
        return first == second

    def peak_alike(name: str) -> bool:
        output, twin = one.tensors[name], other.tensors[name]
        if (output.datatype, output.shape) != (twin.datatype, twin.shape):
            return False
        if output.datatype not in _DEFAULT_TOLERANCES or not output.shape or output.shape[-1] < 2:
            return _equal(one, other, name)
        scores = (to_array(output.datatype, each.raw(name)) for each in (one, other))
        return np.array_equal(*(each.reshape(-1, output.shape[-1]).argmax(1) for each in scores))

    one, other = Outputs(first), Outputs(second)
    return one.tensors.keys() == other.tensors.keys() and all(map(peak_alike, one.tensors))


class Outputs:
    """A reply's outputs by name. It must have passed `inspect_reply`."""

    def __init__(self, body: bytes) -> None:
        envelope, _, raw = scan(body, REPLY_RAW_TAG)
        self.reply = inference.ModelInferResponse.FromString(envelope)
        self.tensors = {output.name: output for output in self.reply.outputs}
        self.is_typed = not raw
        self._raw = {out.name: data for out, data in zip(self.reply.outputs, raw, strict=False)}

    def raw(self, name: str) -> bytes | memoryview:
        """Returns an output's data as raw bytes, even if it came typed."""
        output = self.tensors[name]
        return (
            raw_from_typed(output.datatype, output.contents) if self.is_typed else self._raw[name]
        )


def _equal(one: Outputs, other: Outputs, name: str) -> bool:
    """Whether two replies have exactly the same data in one output."""
    if one.is_typed and other.is_typed:  # making integers raw takes a Python object for each
        first, second = (each.tensors[name].contents.SerializeToString() for each in (one, other))
        return first == second
    raw, other_raw = one.raw(name), other.raw(name)
    return len(raw) == len(other_raw) and not any(_differing_parts(raw, other_raw))


def _differing_parts(
    one: bytes | memoryview, other: bytes | memoryview
) -> Iterator[tuple[bytes, bytes]]:
    """Yields the pairs of chunks in which two tensors differ."""
    for start in range(0, len(one), _BYTES_AT_ONCE):
        part, other_part = (bytes(raw[start : start + _BYTES_AT_ONCE]) for raw in (one, other))
        if part != other_part:
            yield part, other_part


def _same_output(one: Outputs, other: Outputs, name: str, tolerance: Tolerance) -> bool:
    """Whether one output of two replies agrees: floats within the tolerance, all else exactly."""
    output, twin = one.tensors[name], other.tensors[name]
    datatype = output.datatype
    if (datatype, output.shape, output.parameters) != (twin.datatype, twin.shape, twin.parameters):
        return False
    if datatype not in _DEFAULT_TOLERANCES:
        return _equal(one, other, name)
    return all_close(datatype, tolerance, one.raw(name), other.raw(name))


def is_float(datatype: str) -> bool:
    return datatype in _DEFAULT_TOLERANCES


def all_close(
    datatype: str,
    tolerance: Tolerance,
    one: bytes | memoryview,
    other: bytes | memoryview,
    precision: str = "",
) -> bool:
    """Whether two raw float tensors agree. `precision` is the type that they were computed in."""
    rtol, atol = _DEFAULT_TOLERANCES[precision or datatype]
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    atol = atol if tolerance.atol is None else tolerance.atol
    with np.errstate(all="ignore"):
        parts = _differing_parts(one, other)
        return len(one) == len(other) and all(_close(datatype, *each, rtol, atol) for each in parts)


def _close(datatype: str, first: bytes, second: bytes, rtol: float, atol: float) -> bool:
    """Compares floats as `np.allclose` does with NaNs equal, in a fraction of its time."""
    wide = "f8" if datatype == "FP64" else "f4"
    one, other = (to_array(datatype, raw).astype(wide, copy=False) for raw in (first, second))
    gap = np.abs(one - other)
    close = (gap <= atol + rtol * np.abs(other)) & (gap < np.inf)
    return bool(close.all() or (close | (one == other) | (np.isnan(one) & np.isnan(other))).all())
