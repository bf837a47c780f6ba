"""Reads perf_analyzer's `--input-data` file into the gRPC requests that perf_analyzer sends.

The file has only values. Datatypes, shapes and outputs come from the model's metadata.
"""

import base64
import json
import struct
from collections.abc import Iterator
from math import prod
from typing import Any

from infercache.errors import ConfigError, suggest
from infercache.files.json_parts import Part
from infercache.protocol.kserve.tensors import DATATYPES, element_offsets, pack_elements
from infercache_protos import admin, inference

_FORMS = 'must be a list, {"content": [...], "shape": [...]} or {"b64": "..."}'
_STRUCT_CODES = {
    **dict(zip(("INT8", "INT16", "INT32", "INT64"), "bhiq", strict=True)),
    **dict(zip(("UINT8", "UINT16", "UINT32", "UINT64"), "BHIQ", strict=True)),
    **dict(zip(("FP16", "FP32", "FP64", "BOOL"), "efd?", strict=True)),
}


def steps_in(document: Part) -> Iterator[Part]:
    """Yields each step, which holds the inputs of one call. Streams of steps are run together."""
    for item in document.member("data").items():
        yield from item.items() if item.text.startswith("[") else [item]


def request_of(
    origin: str, step: object, model: admin.DescribeModelResponse
) -> inference.ModelInferRequest:
    """Builds a step's request, for a batch of one, with no model named yet.

    Raises ConfigError, which starts with `origin`.
    """
    if not isinstance(step, dict):
        raise ConfigError(f'{origin}: a step must be written as {{"INPUT": [...]}}')
    inputs = {each.name: each for each in model.metadata.inputs}
    if not inputs:
        raise ConfigError(f"{origin}: the model's metadata lists no inputs; write whole requests")
    # perf_analyzer lets a step name its model, and takes no notice.
    if unknown := sorted(step.keys() - inputs.keys() - {"model"}):
        hint = suggest(unknown[0], list(inputs))
        raise ConfigError(f"{origin}: the model has no input {unknown[0]!r}; {hint}")
    if missing := sorted(inputs.keys() - step.keys() - set(model.optional_inputs)):
        raise ConfigError(f"{origin}: the input {missing[0]!r} is missing")

    # What follows is in the key: perf_analyzer sets this parameter, and sorts tensors by name.
    request = inference.ModelInferRequest()
    request.parameters["triton_enable_empty_final_response"].bool_param = True
    for name in sorted(inputs.keys() & step.keys()):
        batch = [1] if model.is_batched and name not in model.shape_tensors else []
        datatype, declared = inputs[name].datatype, inputs[name].shape[len(batch) :]
        try:
            shape, raw = _tensor(step[name], datatype, declared)
        except ValueError as error:
            raise ConfigError(f"{origin}: {name}: {error}") from None
        request.inputs.add(name=name, datatype=datatype, shape=batch + shape)
        request.raw_input_contents.append(raw)
    for name in sorted(each.name for each in model.metadata.outputs):
        request.outputs.add(name=name)
    return request


def _tensor(given: object, datatype: str, declared: list[int]) -> tuple[list[int], bytes]:
    """Returns the shape and the raw bytes of one input. Raises ValueError."""
    if datatype not in DATATYPES:
        raise ValueError(f"the model's datatype {datatype!r} is not known")
    members = given if isinstance(given, dict) else {"content": given}
    if unknown := sorted(members.keys() - {"content", "shape", "b64"}):
        raise ValueError(f"has the unknown key {unknown[0]!r}; it {_FORMS}")
    content = members if "b64" in members else members.get("content")
    width = DATATYPES[datatype].width
    if isinstance(content, list):
        raw, count = _packed(content, datatype), len(content)
    elif isinstance(content, dict) and isinstance(content.get("b64"), str):
        try:
            raw = base64.b64decode("".join(content["b64"].split()), validate=True)
        except ValueError:
            raise ValueError("b64 must be base64 text") from None
        count = len(raw) // width if width else _count_strings(raw)
        if len(raw) != count * width if width else element_offsets(raw, count) is None:
            raise ValueError(f"b64 does not hold whole {datatype} elements, as a raw tensor does")
    else:
        raise ValueError(_FORMS)
    return _shape(members.get("shape"), declared, count), raw


def _packed(values: list[Any], datatype: str) -> bytes:
    """Converts a flat list of elements to a raw tensor. Raises ValueError."""
    kinds: tuple[type, ...] = (int, float) if datatype.startswith("FP") else (int,)
    kinds = {"BYTES": (str,), "BOOL": (bool,)}.get(datatype, kinds)
    for value in values:
        if type(value) not in kinds:
            flat = "; flatten the list" if isinstance(value, list) else ""
            raise ValueError(f"has {json.dumps(value)[:40]}, which is not {datatype}{flat}")
    if datatype == "BYTES":
        return pack_elements(value.encode() for value in values)
    if datatype not in _STRUCT_CODES:
        raise ValueError(f"{datatype} must be given as b64")
    try:
        return struct.pack(f"<{len(values)}{_STRUCT_CODES[datatype]}", *values)
    except (struct.error, OverflowError):
        raise ValueError(f"has a number out of range for {datatype}") from None


def _count_strings(raw: bytes) -> int:
    """Counts the elements that begin within a raw BYTES tensor."""
    count = position = 0
    while position < len(raw):
        count += 1
        position += 4 + int.from_bytes(raw[position : position + 4], "little")
    return count


def _shape(given: object, declared: list[int], count: int) -> list[int]:
    """Returns the shape of `count` elements: the given one, or else the model's. Raises ValueError.

    perf_analyzer takes a free dimension from `--shape`. A single one follows from the count.
    """
    if given is None:
        if declared.count(-1) > 1:
            raise ValueError(f'the model\'s shape is {declared}, so give "content" and "shape"')
        free = count // (-prod(declared) or 1)
        given = [free if size == -1 else size for size in declared]
    if not (isinstance(given, list) and all(type(s) is int and 0 <= s < 1 << 31 for s in given)):
        raise ValueError("shape must be a list of whole numbers, each 0 or more")
    fits = (want in (-1, size) for want, size in zip(declared, given, strict=True))
    if len(given) != len(declared) or not all(fits):
        raise ValueError(
            f"shape {given} does not fit the model's, which less a batch is {declared}"
        )
    if prod(given) != count:
        raise ValueError(f"has {count} elements, but shape {given} needs {prod(given)}")
    return given
