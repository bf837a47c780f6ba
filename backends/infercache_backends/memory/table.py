"""A growable array of items made of plain numbers. It is paged, so resizing copies nothing."""

from typing import Final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64

_PAGE_BITS: Final = 10
_PAGE_ITEMS: Final = 1 << _PAGE_BITS
_IN_PAGE: Final = _PAGE_ITEMS - 1


class Table:
    """An array whose items each have `ints` 32-bit fields and `floats` 64-bit fields.

    The fields of each kind are numbered from zero.
    """

    def __init__(self, ints: i64, floats: i64 = 0) -> None:
        self.count: i64 = 0
        self._ints, self._floats = ints, floats
        self._int_pages = vec[vec[i32]]()
        self._float_pages = vec[vec[float]]()

    def get(self, index: i64, field: i64) -> int:
        return self._int_pages[index >> _PAGE_BITS][(index & _IN_PAGE) * self._ints + field]

    def set(self, index: i64, field: i64, value: int) -> None:
        self._int_pages[index >> _PAGE_BITS][(index & _IN_PAGE) * self._ints + field] = value

    def get_float(self, index: i64, field: i64) -> float:
        return self._float_pages[index >> _PAGE_BITS][(index & _IN_PAGE) * self._floats + field]

    def set_float(self, index: i64, field: i64, value: float) -> None:
        self._float_pages[index >> _PAGE_BITS][(index & _IN_PAGE) * self._floats + field] = value

    def append(self) -> i64:
        """Adds an item, and returns its index. Its fields are undefined until they are set."""
        if self.count >= len(self._int_pages) * _PAGE_ITEMS:
            ints = vec[i32]([0] * (self._ints * _PAGE_ITEMS))
            floats = vec[float]([0.0] * (self._floats * _PAGE_ITEMS))
            self._int_pages = append(self._int_pages, ints)
            self._float_pages = append(self._float_pages, floats)
        self.count += 1
        return self.count - 1

    def pop(self) -> None:
        """Drops the last item. Half a page is kept spare, for a table that hovers at an edge."""
        self.count -= 1
        if len(self._int_pages) * _PAGE_ITEMS - self.count > _PAGE_ITEMS * 3 // 2:
            # `pop` alone would leave the vec holding on to the page.
            self._int_pages[-1], self._float_pages[-1] = vec[i32](), vec[float]()
            self._int_pages, _ints = pop(self._int_pages)
            self._float_pages, _floats = pop(self._float_pages)

    def copy(self, source: i64, target: i64) -> None:
        """Copies every field of one item to another."""
        page, to_page = source >> _PAGE_BITS, target >> _PAGE_BITS
        index, to_index = source & _IN_PAGE, target & _IN_PAGE
        ints, to_ints = self._int_pages[page], self._int_pages[to_page]
        for field in range(self._ints):
            to_ints[to_index * self._ints + field] = ints[index * self._ints + field]
        floats, to_floats = self._float_pages[page], self._float_pages[to_page]
        for field in range(self._floats):
            to_floats[to_index * self._floats + field] = floats[index * self._floats + field]

    def least(self, start: i64, stop: i64) -> i64:
        """Returns the index in this range that is lowest by its first float, then its second.

        The range must lie within one page.
        """
        page, width = self._float_pages[start >> _PAGE_BITS], self._floats
        at = (start & _IN_PAGE) * width
        least, first, second = start, page[at], page[at + 1]
        for index in range(start + 1, stop):
            at += width
            if page[at] < first or (page[at] == first and page[at + 1] < second):
                least, first, second = index, page[at], page[at + 1]
        return least
