"""The words in which a store answers."""

from enum import Enum
from typing import NamedTuple


class Admission(Enum):
    """What a store did with an entry that it was offered."""

    STORED = "stored"
    TOO_LARGE = "too-large"


class Usage(NamedTuple):
    """What one group holds in a store."""

    entries: int
    bytes: int
