"""Finds the `id` in a KServe REST request or response, without parsing its tensors' data."""

import re
from itertools import islice
from typing import Any, Final

from infercache.protocol.kserve.memo import Memo
from infercache.protocol.kserve.rest.dialect import UntranslatableError
from infercache.protocol.kserve.rest.document import read_object
from infercache.protocol.kserve.rest.skeleton import DATA_HOLE, ID_HOLE, SplitBody
from infercache.protocol.kserve.rest.ties import NO_TIES, ties_of

_ID_MEMBER: Final = re.compile(
    rb'"id"[ \t\r\n]*:[ \t\r\n]*("[^"\\]*+(?:\\.[^"\\]*+)*+"|null)([ \t\r\n]*,[ \t\r\n]*)?'
)
_MOST_CANDIDATES: Final = 4
"""Parameters may have an "id" of their own. With more before the real one, that stays keyed."""


class Outside:
    """A body's JSON, parsed without its `id` and its tensors' data.

    Callers repeat this part, so small ones are remembered.
    """

    def __init__(self, skeleton: bytes) -> None:
        """Raises UntranslatableError if it is not a JSON object whose keys are unique."""
        holes: list[object] = []

        def fill(_token: str) -> object:
            holes.append(hole := object())
            return hole

        text = skeleton.replace(DATA_HOLE, b"[]")
        self.document: dict[str, Any] = read_object(text.replace(ID_HOLE, b"NaN"), fill)
        self.has_id_hole = (
            len(holes) == 1 and ID_HOLE in text and self.document.get("id") is holes[0]
        )
        """Whether the "id" that was cut out is the body's own, and no nested one."""
        self.has_ties = ties_of(text.replace(ID_HOLE, b'""')) != NO_TIES
        """Whether it is a request that uses a sequence or shared memory."""


_outsides: Final = Memo(Outside)


class RestBody:
    """The positions of a body's `id` and data arrays, and the rest of its JSON as `outside`.

    Making one raises UntranslatableError if the body is not plain KServe JSON.
    """

    def __init__(self, body: bytes, json_end: int) -> None:
        cut = SplitBody(body, json_end, False)
        skeleton = cut.skeleton
        if skeleton.count(DATA_HOLE) != cut.holes or ID_HOLE in skeleton:
            raise UntranslatableError("the body is not valid JSON: it has a control character")
        self.arrays = cut.arrays
        self.member = self.value = (0, 0)
        """The spans of the `id`: with its key and one comma, and of its quoted value alone."""
        for found in islice(_ID_MEMBER.finditer(skeleton), _MOST_CANDIDATES):
            start, end = found.span(1)
            self.outside = _outside(skeleton[:start] + ID_HOLE + skeleton[end:])
            if self.outside.has_id_hole:
                self._note_id(skeleton, found.start(), start, end, found.end())
                return
        self.outside = _outside(skeleton)

    def _note_id(self, skeleton: bytes, key: int, start: int, end: int, after: int) -> None:
        """Sets `member` and `value`, by turning the id's offsets in the skeleton into the body's.

        `key` is where the member starts, `start` and `end` bound its value, and `after` is past any
        comma that follows.
        """
        shift = 0
        for array in self.arrays[: skeleton.count(DATA_HOLE, 0, key)]:
            shift += array.end - array.start - 1
        if after == end:  # it is the last member, so its comma stands before it
            before = skeleton[:key].rstrip()
            key = len(before) - 1 if before.endswith(b",") else key
        self.member, self.value = (key + shift, after + shift), (start + shift, end + shift)


def _outside(skeleton: bytes) -> Outside:
    """Parses a skeleton, or recalls a small one that was parsed before."""
    return _outsides.for_size(len(skeleton))(skeleton)
