"""Decides when the configuration file holds a new version that is fit to load."""

from pathlib import Path

from infercache.config import yaml_text
from infercache.errors import ConfigError


class FileWatch:
    """Notices new versions by content, as a swapped symlink may show no newer time."""

    def __init__(self, file: Path, loaded: bytes) -> None:
        self.file = file
        self._handled: bytes | str = loaded
        self._last_seen: bytes | str = loaded

    def new_content(self, at_once: bool = False) -> bytes | None:
        """Gives each version, or raises its ConfigError, once; `at_once` does so regardless.

        A version must be seen twice running, since half a file can be valid and lack a rule.
        """
        seen: bytes | str
        try:
            seen = yaml_text.read_bytes(self.file)
        except ConfigError as error:
            seen = str(error)
        settled, self._last_seen = seen == self._last_seen, seen
        if not at_once and (not settled or seen == self._handled):
            return None
        self._handled = seen
        if isinstance(seen, str):
            raise ConfigError(seen)
        if not yaml_text.read_file(self.file, seen)[0]:
            raise ConfigError(f"{self.file}: is empty; to drop every rule, write `models: []`")
        return seen
