"""Rows of plain numbers, in pages, so that growing and shrinking never copy what is there."""

from typing import Final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64

_PAGE_BITS: Final = 10
_PAGE_ROWS: Final = 1 << _PAGE_BITS
_IN_PAGE: Final = _PAGE_ROWS - 1


class Table:
    """Each row has `ints` fields of 32 bits and `floats` of 64, each kind numbered from zero."""

    def __init__(self, ints: i64, floats: i64 = 0) -> None:
        self.count: i64 = 0
        self._ints, self._floats = ints, floats
        self._int_pages = vec[vec[i32]]()
        self._float_pages = vec[vec[float]]()

    def get(self, row: i64, field: i64) -> int:
        return self._int_pages[row >> _PAGE_BITS][(row & _IN_PAGE) * self._ints + field]

    def set(self, row: i64, field: i64, value: int) -> None:
        self._int_pages[row >> _PAGE_BITS][(row & _IN_PAGE) * self._ints + field] = value

    def get_float(self, row: i64, field: i64) -> float:
        return self._float_pages[row >> _PAGE_BITS][(row & _IN_PAGE) * self._floats + field]

    def set_float(self, row: i64, field: i64, value: float) -> None:
        self._float_pages[row >> _PAGE_BITS][(row & _IN_PAGE) * self._floats + field] = value

    def append(self) -> i64:
        """The number of a new last row. Its fields hold anything until they are set."""
        if self.count >= len(self._int_pages) * _PAGE_ROWS:
            ints = vec[i32]([0] * (self._ints * _PAGE_ROWS))
            floats = vec[float]([0.0] * (self._floats * _PAGE_ROWS))
            self._int_pages = append(self._int_pages, ints)
            self._float_pages = append(self._float_pages, floats)
        self.count += 1
        return self.count - 1

    def pop(self) -> None:
        """Drops the last row. Half a page is kept spare, for a table that hovers at an edge."""
        self.count -= 1
        if len(self._int_pages) * _PAGE_ROWS - self.count > _PAGE_ROWS * 3 // 2:
            # `pop` alone would leave the vec holding on to the page.
            self._int_pages[-1], self._float_pages[-1] = vec[i32](), vec[float]()
            self._int_pages, _ints = pop(self._int_pages)
            self._float_pages, _floats = pop(self._float_pages)

    def copy(self, source: i64, target: i64) -> None:
        page, to_page = source >> _PAGE_BITS, target >> _PAGE_BITS
        row, to_row = source & _IN_PAGE, target & _IN_PAGE
        ints, to_ints = self._int_pages[page], self._int_pages[to_page]
        for field in range(self._ints):
            to_ints[to_row * self._ints + field] = ints[row * self._ints + field]
        floats, to_floats = self._float_pages[page], self._float_pages[to_page]
        for field in range(self._floats):
            to_floats[to_row * self._floats + field] = floats[row * self._floats + field]

    def least(self, start: i64, stop: i64) -> i64:
        """Of these rows, which share a page, the lowest by its first float and then its second."""
        page, width = self._float_pages[start >> _PAGE_BITS], self._floats
        at = (start & _IN_PAGE) * width
        least, first, second = start, page[at], page[at + 1]
        for row in range(start + 1, stop):
            at += width
            if page[at] < first or (page[at] == first and page[at + 1] < second):
                least, first, second = row, page[at], page[at + 1]
        return least
