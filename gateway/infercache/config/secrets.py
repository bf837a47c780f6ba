"""Secrets, which are given as text or as the path of a file, and are never shown."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from infercache.errors import ConfigError
from infercache.files.plain_text import decode

if TYPE_CHECKING:
    from infercache.config.settings import UpstreamSettings


def fits_a_header(value: str) -> bool:
    """Whether a value is one line of printable ASCII, as a header's must be."""
    return value.isascii() and value.isprintable()


def read_file(path: Path, setting: str) -> bytes:
    """Reads the file that `setting` names. Raises ConfigError if it is unreadable or empty."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{setting}: cannot read {path}: {error.strerror}") from None
    if not content.strip():
        raise ConfigError(f"{setting}: {path} is empty")
    return content


def read_text(path: Path, setting: str) -> str:
    content = read_file(path, setting)
    try:
        return decode(path, content)
    except ConfigError as error:
        raise ConfigError(f"{setting}: {error}") from None


def read_secret(path: Path, setting: str) -> str:
    """Reads a secret, without the line end or byte order mark that editors and `echo` add."""
    return read_text(path, setting).strip()


def secret_from(value: SecretStr | None, path: Path | None, setting: str) -> str | None:
    """Returns the secret that is given as text in `setting`, or as a path in `setting`_file."""
    if value is not None and path is not None:
        raise ConfigError(f"{setting} and {setting}_file are both set; remove one")
    if path is not None:
        return read_secret(path, f"{setting}_file")
    return None if value is None else value.get_secret_value()


def rotating_secret(
    value: SecretStr | None, path: Path | None, setting: str
) -> str | Callable[[], str] | None:
    """Returns a secret that is given as text, or for a file a function that reads it anew.

    While the file is unreadable, the function gives the last secret that it read.
    """
    last = secret_from(value, path, setting) or ""
    if path is None:
        return last or None

    def current() -> str:
        nonlocal last
        with contextlib.suppress(ConfigError):  # it may be half-way through being replaced
            last = read_secret(path, setting) or last
        return last

    return current


def upstream_metadata(name: str, upstream: "UpstreamSettings") -> tuple[tuple[bytes, bytes], ...]:
    """Returns the headers for the gateway's own calls to an upstream.

    Files are read anew each time, as tokens are rotated.
    """
    values = {key: value.get_secret_value() for key, value in upstream.metadata.items()}
    for key, path in upstream.metadata_files.items():
        values[key] = read_secret(path, f"upstreams.{name}.metadata_files.{key}")
    for key, value in values.items():
        if not fits_a_header(value):
            section = "metadata_files" if key in upstream.metadata_files else "metadata"
            raise ConfigError(f"upstreams.{name}.{section}.{key}: must be one line of ASCII")
    return tuple((key.encode(), value.strip().encode()) for key, value in values.items())
