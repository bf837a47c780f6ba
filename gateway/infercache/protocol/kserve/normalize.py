"""Rewrites a request's inputs to one spelling, which is what is keyed and goes upstream."""

import codecs
import re
import unicodedata
from itertools import pairwise

import numpy as np

from infercache.config.reuse import Normalize
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    add_packed,
    element_count,
    element_offsets,
    pack_elements,
    packed,
)
from infercache.protocol.request import TooLargeToNormalizeError
from infercache_protos import inference

_FLOATS = ("FP16", "FP32", "FP64")
_SPACES = re.compile(r"\s+")
_SNIFFED_BYTES = 256
_FLOATS_AT_ONCE = 1 << 15

_MAX_FLOATS = 1 << 21
_MAX_TYPED_FLOATS = 1 << 19
_MAX_ELEMENTS = 4096
_MAX_TEXT_BYTES = 256 << 10
_MAX_COMPOSED_CHARACTERS = 1 << 16
_TOO_MANY_MARKS = b"\1" * 31
"""Sorting a run of combining marks takes quadratic time. Unicode's stream-safe text allows 30."""
_PAIRS_OF_MARKS = re.compile("[\u0f73\u0f75\u0f81]")
"""They have no combining class, but decompose into two marks that do."""

Raw = bytes | memoryview


def normalized(request: InferRequest, how: Normalize) -> bytes | None:
    """Returns the rewritten request, or None if it is unchanged. Malformed inputs are kept."""
    parsed = inference.ModelInferRequest()
    parsed.CopyFrom(request.envelope.parsed)
    rewriter, tensors, changed = _Rewriter(how), list(request.tensors), False
    for index, tensor in enumerate(parsed.inputs):
        if how.inputs and tensor.name not in how.inputs:
            continue
        if not tensors:
            changed |= rewriter.typed(tensor.datatype, tensor.contents)
        elif (raw := rewriter.raw(tensor, tensors[index])) is not None:
            tensors[index], changed = raw, True
    if not changed:
        return None
    parsed.id = request.id.decode()
    return with_fields(parsed.SerializeToString(), REQUEST_RAW_TAG, tensors)


def normalized_texts(texts: list[bytes], how: Normalize) -> list[bytes] | None:
    """Rewrites texts as it would a BYTES tensor's elements. None if they are unchanged."""
    _at_most(_MAX_ELEMENTS, len(texts))
    rewritten = _Rewriter(how).texts(list(texts)) if how.text else None
    return None if rewritten is None else [bytes(each) for each in rewritten]


class _Rewriter:
    """Rewrites one request's tensors, within bounds that they share. None means unchanged."""

    def __init__(self, how: Normalize) -> None:
        self._steps, self._decimals = how.text, how.round
        self._floats = self._elements = self._text_bytes = self._composed = 0

    def raw(self, tensor: inference.ModelInferRequest.InferInputTensor, raw: Raw) -> bytes | None:
        """Rewrites one raw tensor. Returns None if it is unchanged."""
        if tensor.datatype != "BYTES":
            return self._rounded(tensor.datatype, raw)
        if not self._steps or not (count := element_count(tensor.shape)):
            return None
        self._elements = _at_most(_MAX_ELEMENTS, self._elements + count)
        offsets = element_offsets(raw, count) or []
        texts = self.texts([raw[start + 4 : end] for start, end in pairwise(offsets)])
        return None if texts is None else pack_elements(texts)

    def typed(self, datatype: str, contents: inference.InferTensorContents) -> bool:
        """Rewrites typed contents in place, and returns whether they changed."""
        if datatype == "BYTES" and self._steps:
            self._elements = _at_most(_MAX_ELEMENTS, self._elements + len(contents.bytes_contents))
            if texts := self.texts(list(contents.bytes_contents)):
                contents.bytes_contents[:] = map(bytes, texts)
                return True
        elif datatype in ("FP32", "FP64") and self._decimals is not None:
            field = DATATYPES[datatype].contents
            _at_most(_MAX_TYPED_FLOATS, self._floats + len(getattr(contents, field)))
            if rounded := self._rounded(datatype, packed(contents, field)):
                del getattr(contents, field)[:]
                add_packed(contents, field, rounded)
                return True
        return False

    def texts(self, elements: list[Raw]) -> list[Raw] | None:
        """Rewrites each element that is text. Returns None if none changed."""
        texts = [self._text(element) for element in elements]
        if all(text is None for text in texts):
            return None
        return [old if new is None else new for old, new in zip(elements, texts, strict=True)]

    def _text(self, element: Raw) -> bytes | None:
        """Rewrites one text. Returns None if it is unchanged, or is not UTF-8.

        The steps have one fixed order, so that applying them twice changes nothing more.
        """
        try:
            codecs.utf_8_decode(element[:_SNIFFED_BYTES])
            self._text_bytes = _at_most(_MAX_TEXT_BYTES, self._text_bytes + len(element))
            text = original = str(element, "utf-8")
        except UnicodeDecodeError:
            return None  # an image, say
        steps = self._steps
        if composes := "nfc" in steps and not text.isascii():
            self._composed = _at_most(_MAX_COMPOSED_CHARACTERS, self._composed + len(text))
            text = unicodedata.normalize("NFC", _stream_safe(text))
        if "casefold" in steps:
            text = unicodedata.normalize("NFC", text.casefold()) if composes else text.casefold()
        if "collapse_spaces" in steps:
            text = _SPACES.sub(" ", text)
        if "trim" in steps:
            text = text.strip()
        return None if text == original else text.encode()

    def _rounded(self, datatype: str, raw: Raw) -> bytes | None:
        """Rounds a raw tensor's floats. Returns None if it is unchanged, or is not floats."""
        decimals = self._decimals
        if decimals is None or datatype not in _FLOATS or len(raw) % DATATYPES[datatype].width:
            return None
        values = np.frombuffer(raw, DATATYPES[datatype].numpy)
        self._floats = _at_most(_MAX_FLOATS, self._floats + len(values))
        result = values.copy()
        with np.errstate(all="ignore"):
            for start in range(0, len(values), _FLOATS_AT_ONCE):
                part = result[start : start + _FLOATS_AT_ONCE]
                wide = part.astype(np.float64)
                # A larger value has no such decimals, and scaling would only disturb its last bit.
                has_decimals = np.abs(wide) < 2.0**50 / 10**decimals
                # Adding zero turns -0.0 into 0.0.
                np.copyto(part, np.round(wide, decimals) + 0.0, where=has_decimals)
        return None if np.array_equal(result.view("u1"), values.view("u1")) else result.tobytes()


def _stream_safe(text: str) -> str:
    """Returns the text, or raises TooLargeToNormalizeError for a long run of combining marks."""
    marked = _PAIRS_OF_MARKS.sub("\u0f71\u0f72", text)
    if _TOO_MANY_MARKS in bytes(map(bool, map(unicodedata.combining, marked))):
        raise TooLargeToNormalizeError
    return text


def _at_most(bound: int, amount: int) -> int:
    """Returns `amount`, or raises TooLargeToNormalizeError if it is over the bound."""
    if amount > bound:
        raise TooLargeToNormalizeError
    return amount
