"""Defines how a frame over Memcached's item limit is kept: in pieces, under an item naming them."""

import struct

PIECES = struct.Struct("<4sII16s")
"""The naming item: the mark, how many pieces there are, their bytes, and the frame's checksum."""
PIECES_MARK = b"ICP\x01"


def piece_names(name: bytes, count: int, checksum: bytes) -> list[bytes]:
    """Returns the names of a frame's pieces.

    The names hold the checksum, so the pieces of two answers to one request never mix.
    """
    return [b"%b:%b:%d" % (name, checksum.hex().encode(), number) for number in range(count)]
