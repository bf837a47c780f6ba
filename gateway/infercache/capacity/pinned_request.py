"""A pinned request, and how it is read from the configuration or kept in a store."""

import base64
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import xxhash

from infercache.config.secrets import fits_a_header, read_secret
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.files.body_file import read_body
from infercache.files.request_file import read_request
from infercache.protocol.digest import length_prefixed
from infercache.protocol.headers import is_credential
from infercache.protocol.posts.reading import post_on_behalf
from infercache.protocol.status import Metadata, RpcError
from infercache.transport.metadata import header_as_sent
from infercache_protos import inference

_VERSION = 1
_CREDENTIAL_VALUE = re.compile(rb"^(bearer|basic) |[\w+/=.-]{24}", re.IGNORECASE)


@dataclass(frozen=True)
class Pin:
    """A request and its headers, whose answer is to be kept."""

    message: bytes
    metadata: Metadata = ()
    metadata_files: tuple[tuple[str, Path], ...] = ()
    """Headers whose values are read from files, each time the answer is computed."""

    @classmethod
    def of(
        cls,
        request: inference.ModelInferRequest,
        metadata: Metadata,
        metadata_files: dict[str, Path],
    ) -> "Pin":
        """The pin for a call. The same call gives the same pin, however it was spelled."""
        request.ClearField("id")
        headers = tuple(sorted(metadata, key=lambda header: header[0]))
        files = tuple(sorted(metadata_files.items()))
        return cls(request.SerializeToString(deterministic=True), headers, files)

    @cached_property
    def id(self) -> str:
        headers = (part for header in self.metadata for part in header)
        files = (str(part) for pair in self.metadata_files for part in pair)
        parts = self.message, length_prefixed(*headers), length_prefixed(*files)
        return xxhash.xxh3_64_hexdigest(length_prefixed(*parts))

    @property
    def credential(self) -> str | None:
        """The name of a header whose value must not be written anywhere."""
        for name, value in self.metadata:
            if is_credential(name) or _CREDENTIAL_VALUE.search(value):
                return name.decode()
        return None

    def headers(self) -> Metadata:
        """The headers to send. Raises ConfigError if a file is unreadable, or fits no header."""
        headers = list(self.metadata)
        for name, path in self.metadata_files:
            value = read_secret(path, f"header {name}")
            if not fits_a_header(value):
                raise ConfigError(f"header {name}: {path} must hold one line of ASCII")
            headers.append(header_as_sent(name, value))
        return tuple(headers)

    def encode(self) -> bytes:
        record = {
            "version": _VERSION,
            "request": base64.b64encode(self.message).decode(),
            "metadata": [[name.decode(), value.decode()] for name, value in self.metadata],
            "metadata_files": [[name, str(path)] for name, path in self.metadata_files],
        }
        return json.dumps(record, sort_keys=True).encode()

    @classmethod
    def decode(cls, record: bytes) -> "Pin | None":
        try:
            saved = json.loads(record)
            if saved["version"] != _VERSION:
                return None
            return cls(
                base64.b64decode(saved["request"], validate=True),
                tuple((name.encode(), value.encode()) for name, value in saved["metadata"]),
                tuple((name, Path(path)) for name, path in saved["metadata_files"]),
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            return None


def configured_pins(settings: Settings) -> list[Pin]:
    """The pins that the configuration names. Raises ConfigError if one of their files is unfit."""
    pins = []
    for index, wanted in enumerate(settings.pins):
        metadata = tuple(
            header_as_sent(name, value.get_secret_value())
            for name, value in wanted.metadata.items()
        )
        try:
            if wanted.route is None:
                request = read_request(str(wanted.request))
            else:
                body = read_body(str(wanted.request))
                metadata, read = post_on_behalf(settings.routes, wanted.route, metadata, body)
                request = inference.ModelInferRequest.FromString(read.message)
            pins.append(Pin.of(request, metadata, wanted.metadata_files))
            pins[-1].headers()
        except (ConfigError, RpcError) as error:
            raise ConfigError(f"pins[{index}]: {str(error).removeprefix('infercache: ')}") from None
    return pins
