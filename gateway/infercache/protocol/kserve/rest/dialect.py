"""Names the kinds of server, which read and write the same JSON differently."""

from enum import StrEnum


class Dialect(StrEnum):
    """The kind of server whose reading and writing of JSON a translation imitates."""

    TRITON = "triton"
    OTHER = "other"
    """MLServer, KServe, and any server that is not known."""


class UntranslatableError(ValueError):
    """A message has no single meaning in the other protocol. The text names the field."""
