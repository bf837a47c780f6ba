"""Checks and compares the outputs in a KServe REST response, whose data is JSON or binary."""

import json
import math
from typing import Any

from infercache.apis.compare_json import MAX_JSON_BYTES, same_values
from infercache.apis.kserve.rest_body import RestBody
from infercache.config.reuse import Tolerance
from infercache.protocol.kserve.compare import all_close, is_float
from infercache.protocol.kserve.tensors import DATATYPES
from infercache.protocol.outcome import Reason


def fault_in(read: RestBody, body: bytes, json_end: int, version: str | None) -> Reason | None:
    """Says why a response must not be stored, if so. `version` is the one in its key, if any."""
    document = read.outside.document
    if not document.get("outputs"):
        return Reason.NO_OUTPUTS
    if version is not None and document.get("model_version") not in (version, "", None):
        return Reason.OTHER_VERSION
    try:
        outputs = _outputs(read, body, json_end)
        is_filled = all(_is_filled(output, data) for output, data in outputs.values())
    except (ValueError, LookupError, TypeError, AttributeError):
        return Reason.BAD_SHAPE
    return None if is_filled else Reason.BAD_SHAPE


def same_outputs(
    first: bytes, first_end: int, second: bytes, second_end: int, tolerance: Tolerance
) -> bool:
    """Whether two responses that `fault_in` has passed agree. Each comes with its JSON's length."""
    reads = RestBody(first, first_end), RestBody(second, second_end)
    one, other = _outputs(reads[0], first, first_end), _outputs(reads[1], second, second_end)
    parameters, others = (each.outside.document.get("parameters") or {} for each in reads)
    return (
        same_values(parameters, others, tolerance)
        and one.keys() == other.keys()
        and all(_same_output(*one[name], *other[name], tolerance) for name in one)
    )


def _outputs(read: RestBody, body: bytes, position: int) -> dict[str, tuple[Any, memoryview]]:
    """Maps each output's name to its JSON object and its data. Raises ValueError on a mismatch.

    The data is the text of a JSON array, or a slice of the binary part, which starts at `position`.
    """
    outputs, arrays, view = {}, iter(read.arrays), memoryview(body)
    for output in read.outside.document["outputs"]:
        if (size := _binary_size(output)) is not None:
            data, position = view[position : position + size], position + size
        elif isinstance(output["data"], list) and (array := next(arrays, None)):
            data = view[array.start : array.end]
        else:
            raise ValueError
        outputs[output["name"]] = output, data
    if position != len(body) or next(arrays, None):
        raise ValueError
    return outputs


def _binary_size(output: Any) -> int | None:
    size: int | None = (output.get("parameters") or {}).get("binary_data_size")
    return size


def _is_filled(output: Any, data: memoryview) -> bool:
    """Whether an output has the data that its shape calls for, as far as is quick to tell."""
    count, width = math.prod(output["shape"]), DATATYPES[output["datatype"]].width
    if _binary_size(output) is None:
        return count == 0 or bool(bytes(data[1:32]).strip(b"] \t\r\n")) or len(data) > 32
    return bool(len(data) == count * width if width else len(data) >= 4 * count)


def _same_output(
    output: Any, data: memoryview, twin: Any, twins_data: memoryview, tolerance: Tolerance
) -> bool:
    """Whether two outputs agree: floats within the tolerance, and other data exactly."""
    datatype = output["datatype"]
    if not same_values(output, twin, tolerance):
        return False
    if data == twins_data or not is_float(datatype):
        return data == twins_data or _values(data) == _values(twins_data) != []
    if _binary_size(output) is not None:
        return all_close(datatype, tolerance, data, twins_data)
    one, other = _values(data, flat=True), _values(twins_data, flat=True)
    if max(len(data), len(twins_data)) > MAX_JSON_BYTES:  # only their starts were read
        one, other = one[: len(other)], other[: len(one)]
    return bool(one) and same_values(one, other, tolerance, datatype)


def _values(data: memoryview, flat: bool = False) -> Any:
    """Parses a JSON array; of a long one of numbers, only the start. Empty if it is not JSON."""
    text = bytes(data[:MAX_JSON_BYTES])
    if flat:
        text = text if len(text) == len(data) else text.rpartition(b",")[0]
        text = b"[%b]" % text.translate(None, b"[]")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return []
