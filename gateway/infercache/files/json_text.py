"""Reads JSON from a file or from standard input."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import BinaryIO

from infercache.errors import ConfigError
from infercache.files.json_keys import RepeatedKeyError, unique_keys

LARGEST_TEXT = 512 << 20


def parse_json(name: str, content: str, first_line: int = 1) -> object:
    """Parses a JSON value that starts on `first_line` of the file `name`. Raises ConfigError."""
    try:
        return json.loads(content, object_pairs_hook=unique_keys)
    except RepeatedKeyError as error:
        line = first_line
        problem = f"the key {json.dumps(error.key)} is given twice in one object; remove one"
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        problem = f"is not valid JSON; {error.msg}: column {error.colno}"
    except (RecursionError, ValueError):
        line, problem = first_line, "nests too deeply, or has a huge number"
    raise ConfigError(f"{name}:{line}: {problem}")


def shown_name(name: str) -> str:
    """Returns the name by which messages call a file."""
    return "standard input" if name == "-" else name


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns an OSError in the block into a ConfigError that names the file."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot read {shown_name(name)}: {error.strerror}") from None


def opened(name: str) -> AbstractContextManager[BinaryIO]:
    """Opens a path for reading bytes, or standard input for `-`. Raises ConfigError."""
    with reading(name):
        return nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb")


def read_bytes(name: str) -> bytes:
    with opened(name) as stream:
        return read_all(name, stream)


def read_all(name: str, stream: BinaryIO) -> bytes:
    """Reads a stream to its end. Raises ConfigError if the content is empty or too large."""
    with reading(name):
        content = stream.read(LARGEST_TEXT + 1)
    name = shown_name(name)
    if len(content) > LARGEST_TEXT:
        raise ConfigError(f"{name}: is over 512MiB; is it the right file?")
    if not content.strip():
        raise ConfigError(f"{name}: is empty")
    return content


def read_text(name: str) -> str:
    """Reads a file as UTF-8, UTF-16 or UTF-32 text, as JSON allows. Raises ConfigError."""
    return decoded(shown_name(name), read_bytes(name))


def decoded(name: str, content: bytes) -> str:
    """Decodes the content of the JSON file `name`. Raises ConfigError."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = 1 + error.object.count(b"\n", 0, error.start)
        raise ConfigError(f"{name}:{line}: is not UTF-8 text; save it as UTF-8") from None
