"""The bytes of a stored generation. docs/formats.md describes them."""

import struct

from infercache.coherence.generations import Generation

_HEAD = struct.Struct("<BQ16s")
"""The version, serial and token. Any bans follow, and then the store's incarnation."""
_COUNT = struct.Struct("<I")
_PLAIN, _WITH_BANS = 1, 2
"""An earlier release cannot read the second, and so replaces it, which retires every answer."""


def encode(generation: Generation, incarnation: bytes) -> bytes:
    """Writes a generation's record. `incarnation` names the store's current run."""
    if not generation.bans:
        return _HEAD.pack(_PLAIN, generation.serial, generation.token) + incarnation
    if generation.encoded_bans[0] is not generation.bans:
        each = (bytes([len(ban)]) + ban for ban in sorted(generation.bans))
        count = _COUNT.pack(len(generation.bans))
        generation.encoded_bans = generation.bans, b"".join([count, *each])
    head = _HEAD.pack(_WITH_BANS, generation.serial, generation.token)
    return head + generation.encoded_bans[1] + incarnation


def decode(record: bytes) -> Generation | None:
    """Reads a generation's record. Returns None if it is damaged or of an unknown version."""
    try:
        version, serial, token = _HEAD.unpack_from(record)
        bans = _bans_in(record) if version == _WITH_BANS else frozenset()
    except (struct.error, IndexError):
        return None
    is_sound = version in (_PLAIN, _WITH_BANS) and serial < 1 << 63
    return Generation(token, serial, bans=bans) if is_sound else None


def _bans_in(record: bytes) -> frozenset[bytes]:
    """Reads the bans in a record of version 2. Raises IndexError if it is cut short."""
    bans, end = [], _HEAD.size + _COUNT.size
    for _ in range(_COUNT.unpack_from(record, _HEAD.size)[0]):
        start, end = end + 1, end + 1 + record[end]
        bans.append(record[start:end])
    if end > len(record):
        raise IndexError("the record is cut short")
    return frozenset(bans)
