"""A pinned request, and the record that keeps it in a store."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import xxhash
from google.protobuf.message import DecodeError

from infercache.cache.api import Api
from infercache.config.secrets import fits_a_header, read_secret
from infercache.errors import ConfigError
from infercache.protocol.digest import length_prefixed
from infercache.protocol.headers import is_credential
from infercache.protocol.request import Request
from infercache.protocol.status import Metadata
from infercache.transport.metadata import header_as_sent

_CREDENTIAL_VALUE = re.compile(rb"^(bearer|basic) |[\w+/=.-]{24}", re.IGNORECASE)

ReadPacked = Callable[[str, bytes], tuple[Api, Request]]
"""Reads a saved request, given its API's name, which is empty in a record of version 1."""


@dataclass(frozen=True)
class Pin:
    """A request and its headers, whose answer is to be kept."""

    api: Api
    message: bytes
    """The request, as its API packs it."""
    metadata: Metadata = ()
    metadata_files: tuple[tuple[str, Path], ...] = ()
    """Headers whose values are read from files, each time the answer is computed."""
    saved_as: str = field(default="", compare=False)
    """Its id in the store. A release may have packed the request otherwise, and so named it so."""

    @classmethod
    def of(cls, api: Api, request: Request, metadata: Metadata, files: dict[str, Path]) -> "Pin":
        """Makes the pin for a call. The same call gives the same pin, however it was spelled."""
        headers = tuple(sorted(metadata, key=lambda header: header[0]))
        return cls(api, api.pack(request), headers, tuple(sorted(files.items())))

    @cached_property
    def id(self) -> str:
        return self.saved_as or _id_of(self.message, self.metadata, self.metadata_files)

    @cached_property
    def request(self) -> Request:
        return self.api.unpack(self.message)

    @property
    def credential(self) -> str | None:
        """The name of a header whose value must not be written anywhere."""
        for name, value in self.metadata:
            if is_credential(name) or _CREDENTIAL_VALUE.search(value):
                return name.decode()
        return None

    def headers(self) -> Metadata:
        """Returns the headers to send. Raises ConfigError if a file is unreadable or unfit."""
        headers = list(self.metadata)
        for name, path in self.metadata_files:
            value = read_secret(path, f"header {name}")
            if not fits_a_header(value):
                raise ConfigError(f"header {name}: {path} must hold one line of ASCII")
            headers.append(header_as_sent(name, value))
        return tuple(headers)

    def encode(self) -> bytes:
        """Writes the pin's record. That of a gRPC inference is as it has always been."""
        record = {
            **({"version": 1} if self.api.has_tensors else {"version": 2, "api": self.api.name}),
            "request": base64.b64encode(self.message).decode(),
            "metadata": [[name.decode(), value.decode()] for name, value in self.metadata],
            "metadata_files": [[name, str(path)] for name, path in self.metadata_files],
        }
        return json.dumps(record, sort_keys=True).encode()

    @classmethod
    def decode(cls, name: str, record: bytes, read: ReadPacked) -> "Pin | None":
        """Reads the record that was saved under this name. None if it is damaged."""
        try:
            saved = json.loads(record)
            message = base64.b64decode(saved["request"], validate=True)
            metadata = tuple((key.encode(), value.encode()) for key, value in saved["metadata"])
            files = tuple((key, Path(path)) for key, path in saved["metadata_files"])
            if saved["version"] not in (1, 2):
                return None
            api, request = read(saved.get("api", ""), message)
            packed = api.pack(request)
        except (ValueError, TypeError, KeyError, AttributeError, DecodeError):
            return None
        is_whole = name == _id_of(message, metadata, files) or saved["version"] == 2
        return cls(api, packed, metadata, files, name) if is_whole else None


def _id_of(message: bytes, metadata: Metadata, files: tuple[tuple[str, Path], ...]) -> str:
    """Makes a pin's id from its request, its headers and the paths of its header files."""
    headers = length_prefixed(*(part for header in metadata for part in header))
    paths = length_prefixed(*(str(part) for pair in files for part in pair))
    return xxhash.xxh3_64_hexdigest(length_prefixed(message, headers, paths))
