"""Keeps a running gateway's rules, routes and upstreams in step with its configuration file."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from infercache.config import yaml_text
from infercache.config.loader import config_file, load_settings
from infercache.config.rules import hidden_rules
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.telemetry.logs import log

_POLL_SECONDS = 1.0


class FileWatch:
    """Notices a file's new versions by their content, as a swapped symlink may be no newer."""

    def __init__(self, file: Path, loaded: bytes) -> None:
        self.file = file
        self._handled: bytes | str = loaded
        self._last_seen: bytes | str = loaded

    def new_content(self, at_once: bool = False) -> bytes | None:
        """Returns the file's content if it is a new version, and otherwise None.

        A version must be seen twice running, since half a file can be valid and lack a rule. A bad
        version raises ConfigError, once. With `at_once`, the current version always counts as new.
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


class Reloader:
    """Loads the first `settings`, then each new file, under the same flags and variables."""

    def __init__(self, flags: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        self._flags, self._environ = flags, environ
        self._asked = asyncio.Event()
        self.on_failure: Callable[[str], None] = lambda _why: None
        """Is told why a reload has failed."""
        self._watch = content = None
        file = config_file(flags, environ)
        if file and os.path.isfile(file):  # a pipe can be read only once
            content = yaml_text.read_bytes(file)
            self._watch = FileWatch(file, content)
        self.settings = load_settings(flags, environ, content)

    def ask(self) -> None:
        """Requests a reload, whether or not the file has changed."""
        self._asked.set()

    async def run(self, adopt: Callable[[Settings], None]) -> None:
        """Polls the file until cancelled, and passes each new version's settings to `adopt`."""
        _warn_of_hidden_rules(self.settings)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._asked.wait()
            try:
                await self.poll(adopt)
            except Exception:
                log.exception("rules not reloaded")
                self.on_failure("an unexpected error, which the log shows")

    async def poll(self, adopt: Callable[[Settings], None]) -> None:
        """Reloads once, if the file has changed or a reload was requested. Errors are logged."""
        asked = self._asked.is_set()
        self._asked.clear()
        if self._watch is None:
            if asked:
                log.warning("nothing to reload", hint="start with --config and a regular file")
            return
        try:
            if settings := await asyncio.to_thread(self._load, self._watch, asked):
                adopt(settings)
                _warn_of_hidden_rules(settings)
        except ConfigError as error:
            log.error("rules not reloaded; the old ones stay", why=str(error))
            self.on_failure(str(error))

    def _load(self, watch: FileWatch, at_once: bool) -> Settings | None:
        content = watch.new_content(at_once)
        return None if content is None else load_settings(self._flags, self._environ, content)


def _warn_of_hidden_rules(settings: Settings) -> None:
    for why in hidden_rules(settings):
        log.warning("rule hidden", why=why, hint="move it up, or remove it")
