"""Every setting, with its type and default."""

import re
import unicodedata
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from infercache.config.errors import suggest
from infercache.config.units import (
    Address,
    Duration,
    DurationOrNever,
    RemoteAddress,
    Size,
    split_address,
)

MIB = 1 << 20
DEFAULT_UPSTREAM = "default"


def _metadata_key(key: str) -> str:
    if not re.fullmatch(r"[0-9A-Za-z_.-]+", key):
        raise ValueError("give one header's exact name, such as x-session, with no value or glob")
    return key.lower()


def _model_glob(glob: str) -> str:
    # Stray quotes, commas and placeholders would leave a rule silently matching nothing.
    if not glob or glob != glob.strip() or re.search("[,'\"$\u2018\u2019\u201c\u201d]", glob):
        raise ValueError(f"{glob!r} can match no model; give one name or glob, such as embed-*")
    if not glob.isprintable() or not unicodedata.is_normalized("NFKC", glob):
        raise ValueError(f"{glob!a} holds an invisible or look-alike character; retype it")
    return glob


def _revision(revision: str) -> str:
    if "${" in revision:
        raise ValueError("${...} is not expanded, so it would never change; write the value")
    return revision


Revision = Annotated[str, AfterValidator(_revision)]
MetadataKey = Annotated[str, AfterValidator(_metadata_key)]
ModelGlob = Annotated[str, AfterValidator(_model_glob)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class UpstreamSettings(Section):
    addresses: tuple[RemoteAddress, ...] = Field(min_length=1)
    refresh_every: Duration = Field(default=1.0, gt=0)


class LocalSettings(Section):
    size: Size = Field(default=256 * MIB, gt=0)
    max_entry_share: float = Field(default=0.25, gt=0, le=1)


class CacheSettings(Section):
    local: LocalSettings = LocalSettings()


class Rule(Section):
    """How the models that `match` are treated. Durations are seconds; `never` is infinity."""

    match: ModelGlob
    upstream: str = DEFAULT_UPSTREAM
    cache: bool = True
    ttl: DurationOrNever = Field(default=3600.0, gt=0)
    revision: Revision = ""
    ignore_metadata: frozenset[MetadataKey] = frozenset()


class Limits(Section):
    message_size: Size = Field(default=256 * MIB, gt=0, lt=1 << 31)
    metadata_size: Size = Field(default=64 << 10, gt=0, lt=1 << 31)
    streams_per_connection: int = Field(default=2048, gt=0, lt=1 << 31)
    connections: int = Field(default=10_000, gt=0)
    bytes_in_flight: Size = Field(default=2048 * MIB, gt=0)
    transfer_time: Duration = Field(default=120.0, gt=0)
    idle_time: DurationOrNever = Field(default=3600.0, gt=0)
    fill_time: Duration = Field(default=300.0, gt=0)


class Settings(Section):
    listen: Address = "127.0.0.1:8101"
    http_listen: Address = "127.0.0.1:8102"
    upstreams: dict[str, UpstreamSettings] = Field(min_length=1)
    caches: CacheSettings = CacheSettings()
    models: tuple[Rule, ...] = ()
    ttl: DurationOrNever = Field(default=3600.0, gt=0)
    """For rules that name no `ttl`, and for models that opt in through their Triton config."""
    key_hash: Literal["xxh3", "sha256"] = "xxh3"
    limits: Limits = Limits()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "console"] = "auto"

    @model_validator(mode="after")
    def _rules_name_known_upstreams(self) -> Self:
        for index, rule in enumerate(self.models):
            if rule.upstream not in self.upstreams:
                raise ValueError(
                    f"models[{index}].upstream: no upstream is named {rule.upstream!r}; "
                    + suggest(rule.upstream, self.upstreams)
                )
        return self

    @model_validator(mode="after")
    def _addresses_differ(self) -> Self:
        if self.listen == self.http_listen and split_address(self.listen)[1]:
            raise ValueError(f"listen and http_listen are both {self.listen}; change one port")
        for name, upstream in self.upstreams.items():
            if self.listen in upstream.addresses:
                raise ValueError(
                    f"upstreams.{name}.addresses: {self.listen} is the gateway's own listen "
                    "address; give the model server's"
                )
        return self
