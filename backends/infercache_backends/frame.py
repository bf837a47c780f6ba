"""Serialises an entry as a frame: the bytes that the disk, Redis and Memcached tiers store.

docs/formats.md describes the format. A change to it needs a new version.
"""

import struct

import xxhash

from infercache_backends.entry import Entry

_MAGIC = b"ICE"
_VERSION = 1
_HEADER = struct.Struct("<3sB4d3H")  # then the key, the group, the generation and the body
_CHECKSUM_BYTES = 16
LONGEST_HEAD = 2560
"""How much of a frame `owner_in` needs: the header, the key, the group and the generation."""


def encode(entry: Entry) -> bytes:
    """Returns the entry's frame, which ends with a checksum."""
    names = entry.key, entry.group.encode(), entry.generation
    times = entry.created, entry.fresh_until, entry.keep_until, entry.cost
    head = b"".join((_HEADER.pack(_MAGIC, _VERSION, *times, *map(len, names)), *names))
    checksum = xxhash.xxh3_128(head)
    checksum.update(entry.body)
    return b"".join((head, entry.body, checksum.digest()))


def owner_in(head: bytes) -> tuple[str, bytes] | None:
    """Returns the group and the generation that a frame names, or None if it is no frame.

    `head` is the frame's first LONGEST_HEAD bytes, so the checksum is not checked.
    """
    if len(head) < _HEADER.size or not head.startswith(_MAGIC + bytes([_VERSION])):
        return None
    *_, key_size, group_size, generation_size = _HEADER.unpack_from(head)
    names = head[_HEADER.size + key_size :]
    return names[:group_size].decode(errors="replace"), names[group_size:][:generation_size]


def decode(frame: bytes, key: bytes) -> Entry | None:
    """Returns the entry in a frame.

    Returns None if the frame is damaged, has an unknown version, or was written for another key.
    """
    end = len(frame) - _CHECKSUM_BYTES
    if end < _HEADER.size or xxhash.xxh3_128_digest(memoryview(frame)[:end]) != frame[end:]:
        return None
    magic, version, *times, key_size, group_size, generation_size = _HEADER.unpack_from(frame)
    group_at = _HEADER.size + key_size
    generation_at = group_at + group_size
    body_at = generation_at + generation_size
    if (magic, version) != (_MAGIC, _VERSION) or frame[_HEADER.size : group_at] != key:
        return None
    group = frame[group_at:generation_at].decode(errors="replace")
    return Entry(key, group, frame[generation_at:body_at], frame[body_at:end], *times)
