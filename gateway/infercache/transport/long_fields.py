"""Replaces the oversized strings in an HPACK block, so that decoding the block is quick.

A replacement starts as the string did, and is still oversized. So it empties the dynamic table just
as the string would have, and `fitted` still cuts or refuses it.
"""

import contextlib

import hpack
from hpack.hpack import decode_integer, encode_integer
from hpack.huffman_table import decode_huffman

from infercache.transport.header_limits import LONGEST_FIELD

_INDEXED, _ADDS_TO_TABLE, _RESIZES_TABLE = 0x80, 0x40, 0x20
_HUFFMAN = 0x80
_KEPT_BYTES = 4096
_LONGEST_CODE_BITS = 30
_MOST_FIELDS = 4096


def without_long_fields(block: bytes) -> bytes:
    """Returns the block with each oversized string replaced. Raises HPACKError if malformed."""
    view, pieces = memoryview(block), []
    copied = position = 0
    for _ in range(_MOST_FIELDS):
        if position >= len(block):
            break
        kind = block[position]
        bits = 7 if kind & _INDEXED else 6 if kind & _ADDS_TO_TABLE else 4
        resizes = bits == 4 and kind & _RESIZES_TABLE
        index, used = decode_integer(view[position:], 5 if resizes else bits)
        position += used
        for _ in range(0 if resizes or kind & _INDEXED else 1 if index else 2):
            length, used = decode_integer(view[position:], 7)
            start = position + used
            if length > LONGEST_FIELD:
                text = block[start : start + _KEPT_BYTES]
                text = _decoded_start(text) if block[position] & _HUFFMAN else text
                text = text.ljust(LONGEST_FIELD + 1, b".")
                pieces += [block[copied:position], bytes(encode_integer(len(text), 7)), text]
                copied = start + length
            position = start + length
    return b"".join([*pieces, block[copied:]])


def _decoded_start(coded: bytes) -> bytes:
    """Decodes Huffman code that was cut anywhere, by dropping bits until a symbol ends it."""
    number = int.from_bytes(coded, "big")
    for dropped in range(_LONGEST_CODE_BITS):
        padded = (number | (1 << dropped) - 1).to_bytes(len(coded), "big")
        with contextlib.suppress(hpack.HPACKError):
            return decode_huffman(padded[: len(coded) - dropped // 8])
    return b""
