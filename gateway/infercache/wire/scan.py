"""Splits a ModelInfer request or reply at its top-level fields, without copying tensor bytes."""

ID_TAG = 3 << 3 | 2
REQUEST_RAW_TAG = 7 << 3 | 2
REPLY_RAW_TAG = 6 << 3 | 2
_MAX_FIELDS = 8192


class UnscannableError(ValueError):
    """The message is malformed, or is not in the plain form that protobuf's writers produce."""

    def __init__(self, envelope: bytes, unknown_field: bool) -> None:
        self.envelope = envelope
        """As much of it as came before the trouble."""
        self.unknown_field = unknown_field


def scan(message: bytes, raw_tag: int) -> tuple[bytes, bytes, list[memoryview]]:
    """Returns the envelope (all but `id` and raw tensors), the `id`, and the raw tensors.

    Every field of both messages is length-delimited, and the raw tensors have the highest number.
    """
    envelope: list[bytes] = []
    request_id = b""
    tensors: list[memoryview] = []
    position = tag = 0
    size = len(message)
    try:
        for _ in range(_MAX_FIELDS):
            if position == size:
                return b"".join(envelope), request_id, tensors
            tag = message[position]
            if tag & 7 != 2 or not 8 < tag <= raw_tag:
                break
            length = message[position + 1]
            start = position + 2
            if length > 0x7F:
                length &= 0x7F
                for shift in (7, 14, 21, 28):
                    byte = message[start]
                    start += 1
                    length |= (byte & 0x7F) << shift
                    if byte < 0x80:
                        break
                else:
                    break
            end = start + length
            if end > size:
                break
            if tag == raw_tag:
                tensors.append(memoryview(message)[start:end])
            elif tag == ID_TAG:
                request_id = message[start:end]
                request_id.decode()  # servers refuse an id that is not UTF-8, so a hit must too
            else:
                envelope.append(message[position:end])
            position = end
    except (IndexError, UnicodeDecodeError):
        pass
    raise UnscannableError(b"".join(envelope), unknown_field=tag >> 3 > raw_tag >> 3)


def delimited(tag: int, payload: bytes | memoryview) -> bytes:
    """One length-delimited protobuf field."""
    header = bytearray((tag,))
    length = len(payload)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return b"".join((header, payload))
