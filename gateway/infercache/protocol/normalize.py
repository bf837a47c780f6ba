"""Rewrites a request's inputs to one spelling, which is what is keyed and goes upstream."""

import re
import unicodedata
from collections.abc import Collection
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infercache.config.reuse import Normalize
from infercache.protocol.request import Request
from infercache.protocol.tensors import DATATYPES, element_offsets, pack_elements
from infercache_protos import inference

_FLOATS = ("FP16", "FP32", "FP64")
_SPACES = re.compile(r"\s+")


def normalized(request: Request, how: Normalize) -> bytes | None:
    """The rewritten request, or None if it is unchanged. What is malformed is left as it is."""
    parsed = inference.ModelInferRequest.FromString(request.message)
    changed = False
    for index, tensor in enumerate(parsed.inputs):
        if how.inputs and tensor.name not in how.inputs:
            continue
        if request.tensors:
            raw = parsed.raw_input_contents[index]
            parsed.raw_input_contents[index] = new_raw = _raw(tensor.datatype, raw, how)
            changed |= new_raw != raw
        else:
            before = tensor.contents.SerializeToString()
            _typed(tensor.datatype, tensor.contents, how)
            changed |= tensor.contents.SerializeToString() != before
    return parsed.SerializeToString() if changed else None


def _raw(datatype: str, raw: bytes, how: Normalize) -> bytes:
    if datatype == "BYTES" and how.text and (offsets := element_offsets(raw)):
        elements = (raw[start + 4 : end] for start, end in pairwise(offsets))
        return pack_elements(_text(element, how.text) for element in elements)
    if datatype in _FLOATS and how.round is not None and not len(raw) % DATATYPES[datatype].width:
        return _rounded(np.frombuffer(raw, DATATYPES[datatype].numpy), how.round).tobytes()
    return raw


def _typed(datatype: str, contents: inference.InferTensorContents, how: Normalize) -> None:
    if datatype == "BYTES" and how.text and contents.bytes_contents:
        contents.bytes_contents[:] = [_text(each, how.text) for each in contents.bytes_contents]
    elif datatype in ("FP32", "FP64") and how.round is not None:
        kind = DATATYPES[datatype]
        if values := getattr(contents, kind.contents):
            values[:] = _rounded(np.array(list(values), kind.numpy), how.round).tolist()


def _text(element: bytes, steps: Collection[str]) -> bytes:
    """Applies the steps in one fixed order, so that doing it twice changes nothing more."""
    try:
        text = element.decode()
    except UnicodeDecodeError:
        return element  # an image, say
    if "nfc" in steps:
        text = unicodedata.normalize("NFC", text)
    if "casefold" in steps:
        text = text.casefold()
        if "nfc" in steps:
            text = unicodedata.normalize("NFC", text)
    if "collapse_spaces" in steps:
        text = _SPACES.sub(" ", text)
    return (text.strip() if "trim" in steps else text).encode()


def _rounded(values: NDArray[Any], decimals: int) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        # Adding zero turns -0.0 into 0.0.
        rounded = (np.round(wide, decimals) + 0.0).astype(values.dtype)
        # A larger value has no such decimals, and scaling it would only disturb its last bit.
        return np.where(np.abs(wide) < 2.0**50 / 10**decimals, rounded, values)
