"""Reads YAML without its guesses about types.

Every scalar stays the text that was typed, for the setting's own type to read. Left to YAML,
`revision: 1.10` would equal `1.1`, `ttl: 1:30` would be 90, and a model named `no` would be false.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from infercache.config import schema
from infercache.errors import ConfigError
from infercache.files.key_path import KeyPath, dotted
from infercache.files.plain_text import decode

_LARGEST_FILE = 4 << 20
_MOST_VALUES = 200_000
_STANDARD_TAG = "tag:yaml.org,2002:"
_BAD_ESCAPE = "an escape names no character; use single quotes around a backslash"
_QUOTED_INPUT = re.compile(r""", but .*|^'.*|(?<=[a-z]{4})(?<!expected) (['"]).*\1""")
"""Where PyYAML's causes repeat the input: a character that it found, an alias, a tag."""


def read_file(
    file: Path, content: bytes | None = None
) -> tuple[dict[str, Any], dict[KeyPath, str], dict[KeyPath, str]]:
    """Returns a file's settings, the FILE:LINE of each, and the mistakes that were read past.

    `content` is the file, if it has been read already.
    """
    reader = _Reader(str(file))
    values = reader.read(decode(file, read_bytes(file) if content is None else content), ())
    if not isinstance(values, dict):
        raise ConfigError(f"{file}: must hold settings, each written as `key: value`")
    return values, reader.origins, reader.mistakes


def read_value(text: str, path: KeyPath, origin: str) -> object:
    """Reads one setting that is written as YAML in a flag or a variable."""
    reader = _Reader(origin)
    value = reader.read(text, path)
    if reader.mistakes:
        raise ConfigError("\n".join(reader.mistakes.values()))
    return value


def read_bytes(file: Path) -> bytes:
    """Reads the configuration file. Raises ConfigError if it is unreadable or too large."""
    try:
        with file.open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"--config: cannot read {file}: {error.strerror}") from None
    if len(content) > _LARGEST_FILE:
        raise ConfigError(f"--config: {file} is over 4MiB; is it the configuration file?")
    return content


class _Reader:
    """Turns one YAML text into dicts, lists and strings, and notes the line of each."""

    def __init__(self, source: str) -> None:
        self.origins: dict[KeyPath, str] = {}
        self.mistakes: dict[KeyPath, str] = {}
        self._source = source
        self._values_left = _MOST_VALUES

    def read(self, text: str, path: KeyPath) -> object:
        """Reads a YAML document as the value of the setting at `path`. Raises ConfigError."""
        try:
            documents = [
                node
                for node in yaml.compose_all(text, yaml.SafeLoader)
                if node.tag != _STANDARD_TAG + "null"
            ]
            if len(documents) > 1:
                raise self._error(documents[1], "a second YAML document starts; remove the ---")
            return self._value(documents[0], path) if documents else {}
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise ConfigError(
                f"{self._source}:{line}: holds a control character; save it as plain UTF-8 text"
            ) from None
        except (ValueError, OverflowError):  # PyYAML's, for \U and too large a number
            raise ConfigError(f"{self._source}: {_BAD_ESCAPE}") from None
        except RecursionError:
            raise ConfigError(f"{self._source}: nests too deeply, or in itself") from None

    def _value(self, node: yaml.Node, path: KeyPath) -> object:
        """Converts a node into a dict, a list or a string, as the setting at `path` needs."""
        self._values_left -= 1
        if self._values_left < 0:
            raise self._error(node, f"expands to over {_MOST_VALUES} values; use fewer aliases")
        self.origins.setdefault(path, self._place(node))
        if not node.tag.startswith(_STANDARD_TAG):
            raise self._error(node, "YAML tags are not read; quote a value that starts with !")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag != _STANDARD_TAG + "null":
            return [self._text(node)] if schema.is_list(path) else self._text(node)
        # Read as an empty list, an unfinished allowlist would take every header out of the key.
        if schema.is_list(path) and path[-1] != "key_metadata":
            return []
        if schema.keys_at(path) or schema.is_named_map(path):
            return {}
        if path[-1] in schema.keys_at(path[:-1]):  # validation names an unknown key
            self._note(node, path, "has no value; give one, or remove the key")
        return None

    def _text(self, node: yaml.Node) -> str:
        """Returns a scalar's text, joining the surrogate pairs that PyYAML leaves apart."""
        try:
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._error(node, _BAD_ESCAPE) from None

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, object]:
        """Converts a mapping into a dict, applying `<<` merges and noting repeated keys."""
        own: dict[str, object] = {}
        inherited: dict[str, object] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a plain name; is a {{ template }} unfilled?")
            if key.value in lines:
                problem = f"is also set on line {lines[key.value]}; remove one"
                self._note(key, (*path, key.value), problem)
                continue
            lines[key.value] = key.start_mark.line + 1
            if key.tag == _STANDARD_TAG + "merge":
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise self._error(key, "<< must name a section, as in <<: *defaults")
                    inherited = self._mapping(base, path) | inherited
            else:
                self.origins[*path, key.value] = self._place(key)
                own[key.value] = self._value(value, (*path, key.value))
        return inherited | own

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        """Rewords PyYAML's error without the input that it quotes, which may be a password."""
        mark = error.problem_mark or error.context_mark
        if error.context_mark and not (error.context or "").startswith("while parsing a block"):
            mark = error.context_mark  # Where the unclosed quote or bracket opens.
        line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
        causes = (_QUOTED_INPUT.sub("", part) for part in (error.context, error.problem) if part)
        problem = f"is not valid YAML; {', '.join(causes)}: column {column}"
        return ConfigError(f"{self._source}:{line}: {problem}")

    def _place(self, node: yaml.Node) -> str:
        return f"{self._source}:{node.start_mark.line + 1}"

    def _note(self, node: yaml.Node, path: KeyPath, problem: str) -> None:
        """Records a mistake that does not stop the reading."""
        self.mistakes.setdefault(path, f"{self._place(node)}: {dotted(path)}: {problem}")

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._place(node)}: {problem}")
