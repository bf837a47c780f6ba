"""Reads a large request as its pieces arrive, and hashes its raw tensors without joining them."""

from collections.abc import Callable
from typing import Any, Final

from infercache.protocol.digest import PADDED_BELOW, Hash, new_hasher
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, long_length

_MAX_FIELDS: Final = 64
_MAX_MESSAGE_BYTES: Final = 16 << 10
"""The largest that a request may be once its raw tensors are emptied."""
_BLOCK_BYTES: Final = 64 << 10
"""Tensors are hashed in whole blocks of this size. BLAKE3 is three times slower on ragged ones."""
_LONGEST_HEADER: Final = 6
_EMPTY_TENSOR: Final = bytes((REQUEST_RAW_TAG, 0))


def size_of_all(pieces: list[bytes]) -> int:
    size = 0
    for piece in pieces:
        size += len(piece)
    return size


class IncrementalScan:
    """Scans a request piece by piece, into a copy with empty raw tensors and their digests.

    Each piece is hashed while the processor's cache still holds it. The scan is given up unless the
    request is a few fields, mostly raw tensors. `scan` checks everything else about the request.
    """

    def __init__(self, choose_hash: Callable[[bytes], Hash | None]) -> None:
        """Starts a scan.

        `choose_hash` gets the request up to its first tensor, and returns the hash for the tensors,
        or None to give up.
        """
        self.message = b""
        """The request so far, with its raw tensors emptied."""
        self.size = 0
        """The bytes of the real request so far."""
        self.hash: Hash | None = None
        self.digests = b""
        self._choose_hash = choose_hash
        self._is_given_up = False
        self._fields = 0
        self._header = b""
        self._missing = 0
        """The bytes of the current field that have yet to arrive."""
        self._tensor_size = 0
        self._hasher: Any = None
        self._unhashed: list[bytes | memoryview] = []
        self._unhashed_size = 0

    @property
    def is_whole(self) -> bool:
        """Whether the scan has not been given up, and has stopped at the end of a field."""
        return not (self._is_given_up or self._header or self._missing)

    def feed(self, piece: bytes) -> None:
        """Scans the next piece of the request."""
        position, size = 0, len(piece)
        self.size += size
        while position < size and not self._is_given_up:
            end = min(size, position + (self._missing or 1))
            if not self._missing:
                self._add_to_header(piece[position:end])
            elif self._hasher is None:
                self._missing -= end - position
                self.message += piece[position:end]
            else:
                self._hash(piece if end - position == size else memoryview(piece)[position:end])
            position = end

    def _add_to_header(self, byte: bytes) -> None:
        """Adds a byte to the current field's tag and length, and begins the field if they end."""
        header = self._header = self._header + byte
        if len(header) < 2 or byte[0] > 0x7F:
            self._is_given_up = len(header) == _LONGEST_HEADER
            return
        self._header, self._missing = b"", long_length(header, 1)[0]
        self._fields += 1
        if self._fields > _MAX_FIELDS:
            self._is_given_up = True
        elif header[0] == REQUEST_RAW_TAG:
            self._begin_tensor()
        else:
            self.message += header
            self._is_given_up = len(self.message) + self._missing > _MAX_MESSAGE_BYTES

    def _begin_tensor(self) -> None:
        """Adds an empty tensor to `message`, and starts hashing the real one."""
        self.message += _EMPTY_TENSOR
        self.hash = self.hash or self._choose_hash(self.message)
        if self.hash is None:
            self._is_given_up = True
        elif self._missing:
            self._hasher, self._tensor_size = new_hasher(self.hash), self._missing
        else:
            self.digests += self.hash(b"")

    def _hash(self, part: bytes | memoryview) -> None:
        """Hashes part of the current tensor, and appends the digest if the tensor ends there."""
        self._unhashed.append(part)
        self._unhashed_size += len(part)
        self._missing -= len(part)
        if self._missing and self._unhashed_size < _BLOCK_BYTES:
            return
        gathered = memoryview(b"".join(self._unhashed))
        if self.hash is not None and self._tensor_size < PADDED_BELOW:  # all of it is here
            self.digests += self.hash(gathered)
            self._hasher, self._unhashed, self._unhashed_size = None, [], 0
            return
        end = len(gathered) - (len(gathered) % _BLOCK_BYTES if self._missing else 0)
        self._hasher.update(gathered[:end])
        self._unhashed, self._unhashed_size = [bytes(gathered[end:])], len(gathered) - end
        if not self._missing:
            self.digests += self._hasher.digest()
            self._hasher = None
