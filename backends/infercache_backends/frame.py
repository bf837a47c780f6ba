"""The bytes of a stored entry. docs/formats.md describes them; a change needs a new version."""

import struct

import xxhash

from infercache_backends.entry import Entry

_MAGIC = b"ICE"
_VERSION = 1
_HEADER = struct.Struct("<3sB4d3H")  # then the key, the group, the generation and the body
_CHECKSUM_BYTES = 16
LONGEST_HEAD = 2560


def encode(entry: Entry) -> bytes:
    names = entry.key, entry.group.encode(), entry.generation
    times = entry.created, entry.fresh_until, entry.keep_until, entry.cost
    head = b"".join((_HEADER.pack(_MAGIC, _VERSION, *times, *map(len, names)), *names))
    checksum = xxhash.xxh3_128(head)
    checksum.update(entry.body)
    return b"".join((head, entry.body, checksum.digest()))


def owner_in(head: bytes) -> tuple[str, bytes] | None:
    """The group and the generation, from a frame's first LONGEST_HEAD bytes. It checks nothing."""
    if len(head) < _HEADER.size or not head.startswith(_MAGIC + bytes([_VERSION])):
        return None
    *_, key_size, group_size, generation_size = _HEADER.unpack_from(head)
    names = head[_HEADER.size + key_size :]
    return names[:group_size].decode(errors="replace"), names[group_size:][:generation_size]


def decode(frame: bytes, key: bytes) -> Entry | None:
    """None unless it is whole, of a known version, and was written for this key."""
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
