"""Finds the raw tensors of a large request in the pieces that it came in, without joining them."""

from typing import Final

from infercache.protocol.scan import REQUEST_RAW_TAG, long_length

Pieces = list[bytes | memoryview]

_MAX_FIELDS: Final = 64
_MAX_OUTLINE: Final = 16 << 10
_LONGEST_HEADER: Final = 6
_EMPTY_TENSOR: Final = bytes((REQUEST_RAW_TAG, 0))


def size_of_all(pieces: list[bytes]) -> int:
    size = 0
    for piece in pieces:
        size += len(piece)
    return size


class _Cursor:
    """A place in the pieces. Reading past their end raises IndexError."""

    def __init__(self, pieces: list[bytes]) -> None:
        self.left = size_of_all(pieces)
        self._pieces = pieces
        self._index = self._offset = 0

    def take(self, size: int) -> Pieces:
        taken: Pieces = []
        self.left -= size
        while size:
            piece = self._pieces[self._index]
            end = min(len(piece), self._offset + size)
            is_whole = end - self._offset == len(piece)
            taken.append(piece if is_whole else memoryview(piece)[self._offset : end])
            size -= end - self._offset
            self._index, self._offset = (
                (self._index + 1, 0) if end == len(piece) else (self._index, end)
            )
        return taken

    def peek(self, size: int) -> bytes:
        place = self.left, self._index, self._offset
        ahead = b"".join(self.take(min(size, self.left)))
        self.left, self._index, self._offset = place
        return ahead


def outline(pieces: list[bytes]) -> tuple[bytes, list[Pieces]] | None:
    """The request with its raw tensors emptied, and each tensor's pieces.

    None unless it is a few fields, mostly raw tensors. `scan` judges all else about the outline.
    """
    cursor, outlined = _Cursor(pieces), b""
    tensors: list[Pieces] = []
    try:
        for _ in range(_MAX_FIELDS):
            if not cursor.left:
                return outlined, tensors
            header = cursor.peek(_LONGEST_HEADER)
            length, start = long_length(header, 1)
            if header[0] == REQUEST_RAW_TAG:
                cursor.take(start)
                tensors.append(cursor.take(length))
                outlined += _EMPTY_TENSOR
            elif len(outlined) + length <= _MAX_OUTLINE:
                outlined += b"".join(cursor.take(start + length))
            else:
                break
    except IndexError:
        pass
    return None
