"""Cuts the typed `contents` out of a ModelInfer request, without parsing them.

It takes only contents that are valid, and spelt exactly as protobuf would write them again. Their
bytes can then stand for their values in a key. Any other request is left to protobuf.
"""

from typing import Final

from infercache.protocol.kserve.bulk import MAX_PARTS, is_cheap_to_parse
from infercache.protocol.kserve.scan import COPY_BELOW, field_header, long_length

_INPUT_TAG: Final = 5 << 3 | 2
_CONTENTS_TAG: Final = 5 << 3 | 2
_EMPTY_CONTENTS: Final = bytes((_CONTENTS_TAG, 0))
# The fields of InferTensorContents. Those between the first two hold integers.
_BOOL_TAG: Final = 1 << 3 | 2
_FP32_TAG: Final = 6 << 3 | 2
_FP64_TAG: Final = 7 << 3 | 2
_BYTES_TAG: Final = 8 << 3 | 2
_VARINT_BYTES: Final = b"0" + b"." * 0x7F + b"+" * 0x80
"""Marks each byte of a varint as a zero, as another last byte, or as one that has more after it."""


def cut_contents(message: bytes) -> tuple[bytes, list[bytes | memoryview]] | None:
    """Returns the request with its inputs' `contents` emptied, and each input's contents.

    Returns None unless every input has plain contents. The rest of the request is not checked.
    """
    emptied = b""
    contents: list[bytes | memoryview] = []
    position = copied = 0
    size = len(message)
    try:
        for _ in range(MAX_PARTS):
            if position == size:
                return (emptied + message[copied:], contents) if contents else None
            start, end = _payload(message, position, size)
            if message[position] == _INPUT_TAG:
                field = _last_field_if_contents(message, start, end)
                if field < 0 or not (contents or is_cheap_to_parse(message)):
                    return None
                first = _payload(message, field, end)[0]
                if not _is_plain(message, first, end) or len(emptied) > COPY_BELOW:
                    return None
                is_short = end - first < COPY_BELOW
                contents.append(message[first:end] if is_short else memoryview(message)[first:end])
                header = field_header(_INPUT_TAG, field - start + len(_EMPTY_CONTENTS))
                emptied += b"".join(
                    [message[copied:position], header, message[start:field], _EMPTY_CONTENTS]
                )
                copied = end
            position = end
    except IndexError:
        pass
    return None


def _payload(message: bytes, position: int, limit: int) -> tuple[int, int]:
    """Returns where the payload of the field at `position` starts and ends.

    Raises IndexError unless the field is length-delimited, with no padding, and ends by `limit`.
    """
    length = message[position + 1]
    start = position + 2
    if length > 0x7F:
        length, start = long_length(message, position + 1)
        if not message[start - 1]:
            raise IndexError
    if message[position] & 0x87 != 2 or start + length > limit:
        raise IndexError
    return start, start + length


def _last_field_if_contents(message: bytes, position: int, end: int) -> int:
    """Returns where an input's `contents` field starts, or -1 unless it has just one, last."""
    for _ in range(MAX_PARTS):
        if position == end:
            break
        after = _payload(message, position, end)[1]
        if message[position] == _CONTENTS_TAG:
            return position if after == end else -1
        position = after
    return -1


def _is_plain(message: bytes, position: int, end: int) -> bool:
    """Whether contents are some strings, or one packed run of numbers in their shortest form."""
    if position == end:
        return False
    tag = message[position]
    if tag == _BYTES_TAG:
        while position < end and message[position] == _BYTES_TAG:
            position = _payload(message, position, end)[1]
        return position == end
    start, after = _payload(message, position, end)
    if after != end or start == end:
        return False
    if tag in (_FP32_TAG, _FP64_TAG):
        return (end - start) % (4 if tag == _FP32_TAG else 8) == 0
    if tag == _BOOL_TAG:
        return not message[start:end].translate(None, b"\0\1")
    if not _BOOL_TAG < tag < _FP32_TAG or message[end - 1] > 0x7F:
        return False
    numbers = message[start:end]
    if numbers.isascii():
        return True
    # A varint of five bytes or more may have bits that protobuf drops.
    marks = numbers.translate(_VARINT_BYTES)
    return marks.find(b"+0") < 0 and marks.find(b"++++") < 0
