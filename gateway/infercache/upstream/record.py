"""What is known of an upstream, as it is kept in a store. docs/formats.md describes the bytes."""

import base64
import json
import zlib
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from infercache.protocol.digest import HASHES
from infercache.protocol.outcome import Reason
from infercache.upstream.facts import ModelFacts
from infercache.upstream.identity import KeyScheme
from infercache_protos import inference

_VERSION = 2
"""Version 1 had no `keys`."""
_MOST_BYTES = 256 << 20


class CatalogRecord(NamedTuple):
    """A saved catalog: enough to make the same keys, and describe the models, offline."""

    addresses: list[str]
    """As configured, with its urls, its TLS settings and the names of its headers."""
    server_name: str
    server_metadata: bytes
    is_triton: bool
    models: dict[str, ModelFacts]
    keys: KeyScheme

    def endpoints(self) -> tuple[set[str], set[str]]:
        """Returns the gRPC addresses, and the urls, that the record was saved for."""
        plain = {each for each in self.addresses if " " not in each}
        urls = {each for each in plain if "://" in each}
        return plain - urls, urls

    def encode(self) -> bytes:
        record = {
            "version": _VERSION,
            "addresses": self.addresses,
            "server_name": self.server_name,
            "server_metadata": _text(self.server_metadata),
            "is_triton": self.is_triton,
            "models": {name: _plain(facts) for name, facts in self.models.items()},
            "routes": {name: _text(fingerprint) for name, fingerprint in self.keys.old_routes},
            "keys": {
                "hash": self.keys.hash_name,
                "identity": self.keys.identity,
                "old_hash": self.keys.old_hash_name,
            },
        }
        return zlib.compress(json.dumps(record, sort_keys=True).encode())

    @classmethod
    def decode(cls, data: bytes) -> "CatalogRecord | None":
        """Reads a saved record. Returns None if it is damaged or of an unknown version."""
        try:
            saved = json.loads(zlib.decompressobj().decompress(data, _MOST_BYTES))
            if saved["version"] not in (1, _VERSION):
                return None
            keys = saved.get("keys", {"hash": "", "identity": "", "old_hash": ""})
            if not {keys["hash"], keys["old_hash"]} <= {"", *HASHES}:
                return None
            routes = [(name, base64.b64decode(text)) for name, text in saved["routes"].items()]
            return cls(
                saved["addresses"],
                saved["server_name"],
                base64.b64decode(saved["server_metadata"]),
                saved["is_triton"],
                {name: _facts(name, plain) for name, plain in saved["models"].items()},
                KeyScheme(keys["hash"], keys["identity"], keys["old_hash"], tuple(sorted(routes))),
            )
        except (zlib.error, DecodeError, ValueError, TypeError, KeyError, AttributeError):
            return None


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _plain(facts: ModelFacts) -> dict[str, Any]:
    """Converts a model's facts to values that JSON can hold."""
    config = facts.config
    return {
        "versions": sorted(facts.versions),
        "latest": facts.latest,
        "fingerprint": _text(facts.fingerprint),
        "exact": _text(facts.exact),
        "steps": sorted(facts.steps),
        "obstacle": facts.obstacle,
        "culprit": facts.culprit,
        "config": None if config is None else _text(config.SerializeToString(deterministic=True)),
        "metadata": _text(facts.metadata),
    }


def _facts(name: str, plain: dict[str, Any]) -> ModelFacts:
    """Reads a model's facts from what `_plain` made of them."""
    config = plain["config"]
    return ModelFacts(
        name,
        frozenset(plain["versions"]),
        plain["latest"],
        base64.b64decode(plain["fingerprint"]),
        frozenset(plain["steps"]),
        Reason(plain["obstacle"]) if plain["obstacle"] else None,
        plain["culprit"],
        None if config is None else inference.ModelConfig.FromString(base64.b64decode(config)),
        base64.b64decode(plain["exact"]),
        metadata=base64.b64decode(plain["metadata"]),
    )
