"""The settings for keeping prompt prefixes warm. No message here quotes a prompt."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self

import xxhash
from pydantic import Field, PlainValidator, model_validator

from infercache.config.secrets import read_text
from infercache.config.section import Section
from infercache.config.units import parse_path
from infercache.errors import ConfigError
from infercache.files.json_text import parse_json
from infercache.files.request_file import read_request

TOKEN_BYTES = 4
"""The bytes of a token id, and roughly those of a token of text."""
LONGEST_PREFIX = 1 << 20
MOST_PREFIXES = 256


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt, or the start of one: UTF-8 text, or token ids of four bytes each."""

    data: bytes = field(repr=False)
    is_text: bool
    whole: bytes = field(default=b"", repr=False)
    """All of a conversation, whose `data` is only its system prompt."""
    frame: bytes = field(default=b"", repr=False)
    """What a refresh must repeat beside that system prompt, such as the model and the tools."""
    opening: int = 0
    """A hash of the conversation's first question, which tells it from others."""

    @classmethod
    def prefix(cls, value: str | Sequence[int]) -> "Prompt":
        """Makes a prefix from its text or its token ids. Raises ValueError."""
        try:
            data = (
                value.encode() if isinstance(value, str) else struct.pack(f"<{len(value)}i", *value)
            )
        except UnicodeEncodeError:
            raise ValueError("a prefix must be valid Unicode text") from None
        except struct.error:
            raise ValueError("token ids must be whole numbers that fit 32 bits") from None
        if not 0 < len(data) <= LONGEST_PREFIX:
            raise ValueError(
                f"a prefix must take from 1 to {LONGEST_PREFIX} bytes, not {len(data)}"
            )
        return cls(data, isinstance(value, str))

    @property
    def id(self) -> str:
        """A short hash that names the prompt without showing it."""
        return xxhash.xxh3_64_hexdigest(self.data, seed=self.is_text)

    @property
    def tokens(self) -> int:
        """The prompt's length in tokens, which for text is an estimate."""
        return -(-len(self.whole or self.data) // TOKEN_BYTES)

    @property
    def token_ids(self) -> tuple[int, ...]:
        """The prompt's token ids. The prompt must not be text."""
        return struct.unpack(f"<{self.tokens}i", self.data)

    def starts_with(self, prefix: "Prompt") -> bool:
        return self.is_text == prefix.is_text and self.data.startswith(prefix.data)


def read_prefix(path: Path, setting: str = "file") -> Prompt:
    """Reads a prefix from a file. Raises ValueError.

    A .json file holds a list of token ids. Any other file is text, less its last line end.
    """
    try:
        text = read_text(path, setting)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    if path.suffix.lower() != ".json":
        return Prompt.prefix(text.removesuffix("\n"))
    try:
        return Prompt.prefix(_token_ids(path, parse_json(str(path), text)))
    except ConfigError as error:
        raise ValueError(f"{error} (it must hold a list of token ids, as in [1, 15043])") from None


def _token_ids(path: Path, value: object) -> list[int]:
    if not isinstance(value, list):
        raise ConfigError(f"{path}: is not a list")
    for index, token in enumerate(value):
        if not (type(token) is int or (isinstance(token, float) and token.is_integer())):
            raise ConfigError(f"{path}: [{index}]: must be a whole number, without quotes")
    return [int(token) for token in value]


def _prefix(value: object) -> Prompt:
    """Reads one item of `keep`: text, a list of token ids, or `{file: PATH}`."""
    match value:
        case Prompt():
            return value
        case str() if value.isdecimal():
            raise ValueError("one prefix's token ids go in a list of their own, as in [[1, 15043]]")
        case str():
            return Prompt.prefix(value)
        case {"file": str(path), **rest} if not rest:
            return read_prefix(parse_path(path))
        case [*tokens] if all(str(token).isdecimal() for token in tokens):
            return Prompt.prefix([int(str(token)) for token in tokens])
    raise ValueError("give quoted text, a list of token ids, or {file: PATH}")


def _template(value: object) -> bytes:
    """Reads the request file that `template` names, and returns the request serialized."""
    if isinstance(value, bytes):
        return value
    try:
        return read_request(str(parse_path(value))).SerializeToString()
    except ConfigError as error:
        raise ValueError(str(error)) from None


class Prefixes(Section):
    """Which prefixes of a model's prompts are kept warm, and how they are refreshed."""

    input: str | None = Field(default=None, min_length=1)
    """The input that holds a KServe model's prompt. A chat route has none."""
    keep: tuple[Annotated[Prompt, PlainValidator(_prefix)], ...] = ()
    max: int | None = Field(default=None, ge=0, le=MOST_PREFIXES)
    """How many prefixes are kept warm. If this is unset, only pinned prefixes are."""
    when_full: Literal["evict", "keep"] | None = None
    min_tokens: int = Field(default=16, gt=0)
    affinity: bool = True
    max_load: float = Field(default=1.25, ge=1)
    refresh_after_requests: int = Field(default=8, gt=0)
    refresh_after_tokens: int = Field(default=16384, gt=0)
    refreshes_per_second: float = Field(default=10.0, ge=0)
    template: Annotated[bytes, PlainValidator(_template)] | None = Field(default=None, repr=False)
    stream: bool | None = None
    retention_hints: bool = True

    @property
    def most_pins(self) -> int:
        """How many prefixes may be pinned."""
        return MOST_PREFIXES if self.max is None else self.max

    def unfit_for_chat(self) -> list[str]:
        """Describes each setting that only a KServe model can have, starting with its name."""
        problems = [
            f"{name}: it does not apply to a chat route; remove it"
            for name in ("input", "template", "stream")
            if getattr(self, name) is not None
        ]
        if not all(prefix.is_text for prefix in self.keep):
            problems.append("keep: a chat route keeps system prompts; give text, not token ids")
        return problems

    @model_validator(mode="after")
    def _pins_fit(self) -> Self:
        if (pins := len(set(self.keep))) > (most := self.most_pins):
            raise ValueError(
                f"keep lists {pins} prefixes, but max is {most}; raise it, or drop some"
            )
        return self
