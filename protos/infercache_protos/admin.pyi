# Written by protos/generate.py.
# mypy: ignore-errors
from infercache_protos import inference as _inference_pb2
from infercache_protos import model_config as _model_config_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientCall(_message.Message):
    __slots__ = ("request", "metadata", "post")
    class Post(_message.Message):
        __slots__ = ("route", "body")
        ROUTE_FIELD_NUMBER: _ClassVar[int]
        BODY_FIELD_NUMBER: _ClassVar[int]
        route: str
        body: bytes
        def __init__(self, route: _Optional[str] = ..., body: _Optional[bytes] = ...) -> None: ...
    class Header(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: str
        def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    POST_FIELD_NUMBER: _ClassVar[int]
    request: _inference_pb2.ModelInferRequest
    metadata: _containers.RepeatedCompositeFieldContainer[ClientCall.Header]
    post: ClientCall.Post
    def __init__(self, request: _Optional[_Union[_inference_pb2.ModelInferRequest, _Mapping]] = ..., metadata: _Optional[_Iterable[_Union[ClientCall.Header, _Mapping]]] = ..., post: _Optional[_Union[ClientCall.Post, _Mapping]] = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatsResponse(_message.Message):
    __slots__ = ("models", "tiers", "upstreams", "calls_in_flight", "fills_in_flight", "version", "problems")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    TIERS_FIELD_NUMBER: _ClassVar[int]
    UPSTREAMS_FIELD_NUMBER: _ClassVar[int]
    CALLS_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    FILLS_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelStats]
    tiers: _containers.RepeatedCompositeFieldContainer[TierStats]
    upstreams: _containers.RepeatedCompositeFieldContainer[UpstreamStats]
    calls_in_flight: int
    fills_in_flight: int
    version: str
    problems: _containers.RepeatedCompositeFieldContainer[Problem]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelStats, _Mapping]]] = ..., tiers: _Optional[_Iterable[_Union[TierStats, _Mapping]]] = ..., upstreams: _Optional[_Iterable[_Union[UpstreamStats, _Mapping]]] = ..., calls_in_flight: _Optional[int] = ..., fills_in_flight: _Optional[int] = ..., version: _Optional[str] = ..., problems: _Optional[_Iterable[_Union[Problem, _Mapping]]] = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ("title", "detail", "advice", "fails_calls")
    TITLE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    FAILS_CALLS_FIELD_NUMBER: _ClassVar[int]
    title: str
    detail: str
    advice: str
    fails_calls: bool
    def __init__(self, title: _Optional[str] = ..., detail: _Optional[str] = ..., advice: _Optional[str] = ..., fails_calls: _Optional[bool] = ...) -> None: ...

class ModelStats(_message.Message):
    __slots__ = ("name", "upstream", "bypass_reason", "calls_by_status", "calls_by_reason", "entries", "bytes", "seconds_saved", "rotations_by_cause", "shadow", "similar", "is_route", "rows", "rows_hit", "headers", "tokens_saved", "reuse_by_replica", "hints", "is_turned_off")
    class CallsByStatusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class CallsByReasonEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class RotationsByCauseEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class ReuseByReplicaEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: ReuseStats
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ReuseStats, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    UPSTREAM_FIELD_NUMBER: _ClassVar[int]
    BYPASS_REASON_FIELD_NUMBER: _ClassVar[int]
    CALLS_BY_STATUS_FIELD_NUMBER: _ClassVar[int]
    CALLS_BY_REASON_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_SAVED_FIELD_NUMBER: _ClassVar[int]
    ROTATIONS_BY_CAUSE_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    SIMILAR_FIELD_NUMBER: _ClassVar[int]
    IS_ROUTE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ROWS_HIT_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_SAVED_FIELD_NUMBER: _ClassVar[int]
    REUSE_BY_REPLICA_FIELD_NUMBER: _ClassVar[int]
    HINTS_FIELD_NUMBER: _ClassVar[int]
    IS_TURNED_OFF_FIELD_NUMBER: _ClassVar[int]
    name: str
    upstream: str
    bypass_reason: str
    calls_by_status: _containers.ScalarMap[str, int]
    calls_by_reason: _containers.ScalarMap[str, int]
    entries: int
    bytes: int
    seconds_saved: float
    rotations_by_cause: _containers.ScalarMap[str, int]
    shadow: ShadowStats
    similar: SimilarStats
    is_route: bool
    rows: int
    rows_hit: int
    headers: CostlyHeaders
    tokens_saved: int
    reuse_by_replica: _containers.MessageMap[str, ReuseStats]
    hints: _containers.RepeatedCompositeFieldContainer[Hint]
    is_turned_off: bool
    def __init__(self, name: _Optional[str] = ..., upstream: _Optional[str] = ..., bypass_reason: _Optional[str] = ..., calls_by_status: _Optional[_Mapping[str, int]] = ..., calls_by_reason: _Optional[_Mapping[str, int]] = ..., entries: _Optional[int] = ..., bytes: _Optional[int] = ..., seconds_saved: _Optional[float] = ..., rotations_by_cause: _Optional[_Mapping[str, int]] = ..., shadow: _Optional[_Union[ShadowStats, _Mapping]] = ..., similar: _Optional[_Union[SimilarStats, _Mapping]] = ..., is_route: _Optional[bool] = ..., rows: _Optional[int] = ..., rows_hit: _Optional[int] = ..., headers: _Optional[_Union[CostlyHeaders, _Mapping]] = ..., tokens_saved: _Optional[int] = ..., reuse_by_replica: _Optional[_Mapping[str, ReuseStats]] = ..., hints: _Optional[_Iterable[_Union[Hint, _Mapping]]] = ..., is_turned_off: _Optional[bool] = ...) -> None: ...

class ReuseStats(_message.Message):
    __slots__ = ("prompt_tokens", "cached_tokens")
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    prompt_tokens: int
    cached_tokens: int
    def __init__(self, prompt_tokens: _Optional[int] = ..., cached_tokens: _Optional[int] = ...) -> None: ...

class Hint(_message.Message):
    __slots__ = ("cause", "names", "misses", "finding", "advice", "lines")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    cause: str
    names: _containers.RepeatedScalarFieldContainer[str]
    misses: int
    finding: str
    advice: str
    lines: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cause: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., misses: _Optional[int] = ..., finding: _Optional[str] = ..., advice: _Optional[str] = ..., lines: _Optional[_Iterable[str]] = ...) -> None: ...

class CostlyHeaders(_message.Message):
    __slots__ = ("names", "misses", "lookups")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    LOOKUPS_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    misses: int
    lookups: int
    def __init__(self, names: _Optional[_Iterable[str]] = ..., misses: _Optional[int] = ..., lookups: _Optional[int] = ...) -> None: ...

class AdviseRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class AdviseResponse(_message.Message):
    __slots__ = ("models", "size", "seconds_observed", "sampled_share", "smallest_sure_size", "reserved", "lacks_local")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_OBSERVED_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_SHARE_FIELD_NUMBER: _ClassVar[int]
    SMALLEST_SURE_SIZE_FIELD_NUMBER: _ClassVar[int]
    RESERVED_FIELD_NUMBER: _ClassVar[int]
    LACKS_LOCAL_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelAdvice]
    size: int
    seconds_observed: float
    sampled_share: float
    smallest_sure_size: int
    reserved: int
    lacks_local: bool
    def __init__(self, models: _Optional[_Iterable[_Union[ModelAdvice, _Mapping]]] = ..., size: _Optional[int] = ..., seconds_observed: _Optional[float] = ..., sampled_share: _Optional[float] = ..., smallest_sure_size: _Optional[int] = ..., reserved: _Optional[int] = ..., lacks_local: _Optional[bool] = ...) -> None: ...

class ModelAdvice(_message.Message):
    __slots__ = ("name", "lookups", "by_rows", "is_enough", "ttl", "ceiling", "by_size", "by_ttl", "rows", "headers", "rule", "differed", "hints")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOOKUPS_FIELD_NUMBER: _ClassVar[int]
    BY_ROWS_FIELD_NUMBER: _ClassVar[int]
    IS_ENOUGH_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    CEILING_FIELD_NUMBER: _ClassVar[int]
    BY_SIZE_FIELD_NUMBER: _ClassVar[int]
    BY_TTL_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    DIFFERED_FIELD_NUMBER: _ClassVar[int]
    HINTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    lookups: int
    by_rows: bool
    is_enough: bool
    ttl: float
    ceiling: float
    by_size: _containers.RepeatedCompositeFieldContainer[AdvicePoint]
    by_ttl: _containers.RepeatedCompositeFieldContainer[AdvicePoint]
    rows: AdvicePoint
    headers: CostlyHeaders
    rule: RuleInForce
    differed: int
    hints: _containers.RepeatedCompositeFieldContainer[Hint]
    def __init__(self, name: _Optional[str] = ..., lookups: _Optional[int] = ..., by_rows: _Optional[bool] = ..., is_enough: _Optional[bool] = ..., ttl: _Optional[float] = ..., ceiling: _Optional[float] = ..., by_size: _Optional[_Iterable[_Union[AdvicePoint, _Mapping]]] = ..., by_ttl: _Optional[_Iterable[_Union[AdvicePoint, _Mapping]]] = ..., rows: _Optional[_Union[AdvicePoint, _Mapping]] = ..., headers: _Optional[_Union[CostlyHeaders, _Mapping]] = ..., rule: _Optional[_Union[RuleInForce, _Mapping]] = ..., differed: _Optional[int] = ..., hints: _Optional[_Iterable[_Union[Hint, _Mapping]]] = ...) -> None: ...

class RuleInForce(_message.Message):
    __slots__ = ("match", "ignore_metadata", "max_ttl")
    MATCH_FIELD_NUMBER: _ClassVar[int]
    IGNORE_METADATA_FIELD_NUMBER: _ClassVar[int]
    MAX_TTL_FIELD_NUMBER: _ClassVar[int]
    match: str
    ignore_metadata: _containers.RepeatedScalarFieldContainer[str]
    max_ttl: float
    def __init__(self, match: _Optional[str] = ..., ignore_metadata: _Optional[_Iterable[str]] = ..., max_ttl: _Optional[float] = ...) -> None: ...

class AdvicePoint(_message.Message):
    __slots__ = ("size", "ttl", "hit_ratio", "seconds_saved")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    HIT_RATIO_FIELD_NUMBER: _ClassVar[int]
    SECONDS_SAVED_FIELD_NUMBER: _ClassVar[int]
    size: int
    ttl: float
    hit_ratio: float
    seconds_saved: float
    def __init__(self, size: _Optional[int] = ..., ttl: _Optional[float] = ..., hit_ratio: _Optional[float] = ..., seconds_saved: _Optional[float] = ...) -> None: ...

class SimilarStats(_message.Message):
    __slots__ = ("lookups", "served", "audits", "audits_differed", "unusable", "threshold")
    LOOKUPS_FIELD_NUMBER: _ClassVar[int]
    SERVED_FIELD_NUMBER: _ClassVar[int]
    AUDITS_FIELD_NUMBER: _ClassVar[int]
    AUDITS_DIFFERED_FIELD_NUMBER: _ClassVar[int]
    UNUSABLE_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    lookups: int
    served: int
    audits: int
    audits_differed: int
    unusable: int
    threshold: float
    def __init__(self, lookups: _Optional[int] = ..., served: _Optional[int] = ..., audits: _Optional[int] = ..., audits_differed: _Optional[int] = ..., unusable: _Optional[int] = ..., threshold: _Optional[float] = ...) -> None: ...

class ShadowStats(_message.Message):
    __slots__ = ("lookups", "hits", "differed", "seconds_saved")
    LOOKUPS_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    DIFFERED_FIELD_NUMBER: _ClassVar[int]
    SECONDS_SAVED_FIELD_NUMBER: _ClassVar[int]
    lookups: int
    hits: int
    differed: int
    seconds_saved: float
    def __init__(self, lookups: _Optional[int] = ..., hits: _Optional[int] = ..., differed: _Optional[int] = ..., seconds_saved: _Optional[float] = ...) -> None: ...

class TierStats(_message.Message):
    __slots__ = ("name", "entries", "bytes", "capacity", "evictions", "failing")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    EVICTIONS_FIELD_NUMBER: _ClassVar[int]
    FAILING_FIELD_NUMBER: _ClassVar[int]
    name: str
    entries: int
    bytes: int
    capacity: int
    evictions: int
    failing: bool
    def __init__(self, name: _Optional[str] = ..., entries: _Optional[int] = ..., bytes: _Optional[int] = ..., capacity: _Optional[int] = ..., evictions: _Optional[int] = ..., failing: _Optional[bool] = ...) -> None: ...

class UpstreamStats(_message.Message):
    __slots__ = ("name", "replicas")
    class Replica(_message.Message):
        __slots__ = ("address", "reachable", "calls_in_flight", "fault", "problem")
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        REACHABLE_FIELD_NUMBER: _ClassVar[int]
        CALLS_IN_FLIGHT_FIELD_NUMBER: _ClassVar[int]
        FAULT_FIELD_NUMBER: _ClassVar[int]
        PROBLEM_FIELD_NUMBER: _ClassVar[int]
        address: str
        reachable: bool
        calls_in_flight: int
        fault: str
        problem: str
        def __init__(self, address: _Optional[str] = ..., reachable: _Optional[bool] = ..., calls_in_flight: _Optional[int] = ..., fault: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    name: str
    replicas: _containers.RepeatedCompositeFieldContainer[UpstreamStats.Replica]
    def __init__(self, name: _Optional[str] = ..., replicas: _Optional[_Iterable[_Union[UpstreamStats.Replica, _Mapping]]] = ...) -> None: ...

class PurgeRequest(_message.Message):
    __slots__ = ("model", "all", "tenant", "call", "erase")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    ERASE_FIELD_NUMBER: _ClassVar[int]
    model: str
    all: bool
    tenant: str
    call: ClientCall
    erase: bool
    def __init__(self, model: _Optional[str] = ..., all: _Optional[bool] = ..., tenant: _Optional[str] = ..., call: _Optional[_Union[ClientCall, _Mapping]] = ..., erase: _Optional[bool] = ...) -> None: ...

class PurgeResponse(_message.Message):
    __slots__ = ("models", "whole_models", "erasure", "was_stored", "retired_rest")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_MODELS_FIELD_NUMBER: _ClassVar[int]
    ERASURE_FIELD_NUMBER: _ClassVar[int]
    WAS_STORED_FIELD_NUMBER: _ClassVar[int]
    RETIRED_REST_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedScalarFieldContainer[str]
    whole_models: _containers.RepeatedScalarFieldContainer[str]
    erasure: Erasure
    was_stored: bool
    retired_rest: bool
    def __init__(self, models: _Optional[_Iterable[str]] = ..., whole_models: _Optional[_Iterable[str]] = ..., erasure: _Optional[_Union[Erasure, _Mapping]] = ..., was_stored: _Optional[bool] = ..., retired_rest: _Optional[bool] = ...) -> None: ...

class Erasure(_message.Message):
    __slots__ = ("entries", "pins", "failures", "notes")
    class EntriesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.ScalarMap[str, int]
    pins: int
    failures: _containers.RepeatedScalarFieldContainer[str]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, entries: _Optional[_Mapping[str, int]] = ..., pins: _Optional[int] = ..., failures: _Optional[_Iterable[str]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class GetErasureRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ErasureProgress(_message.Message):
    __slots__ = ("tier", "checked", "total")
    TIER_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    tier: str
    checked: int
    total: int
    def __init__(self, tier: _Optional[str] = ..., checked: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("call",)
    CALL_FIELD_NUMBER: _ClassVar[int]
    call: ClientCall
    def __init__(self, call: _Optional[_Union[ClientCall, _Mapping]] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("status", "reason", "explanation", "tier", "age_seconds", "key", "key_parts")
    class KeyPart(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: str
        def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    KEY_PARTS_FIELD_NUMBER: _ClassVar[int]
    status: str
    reason: str
    explanation: str
    tier: str
    age_seconds: int
    key: str
    key_parts: _containers.RepeatedCompositeFieldContainer[ExplainResponse.KeyPart]
    def __init__(self, status: _Optional[str] = ..., reason: _Optional[str] = ..., explanation: _Optional[str] = ..., tier: _Optional[str] = ..., age_seconds: _Optional[int] = ..., key: _Optional[str] = ..., key_parts: _Optional[_Iterable[_Union[ExplainResponse.KeyPart, _Mapping]]] = ...) -> None: ...

class PinRequest(_message.Message):
    __slots__ = ("call", "metadata_files")
    class MetadataFilesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALL_FIELD_NUMBER: _ClassVar[int]
    METADATA_FILES_FIELD_NUMBER: _ClassVar[int]
    call: ClientCall
    metadata_files: _containers.ScalarMap[str, str]
    def __init__(self, call: _Optional[_Union[ClientCall, _Mapping]] = ..., metadata_files: _Optional[_Mapping[str, str]] = ...) -> None: ...

class PinResponse(_message.Message):
    __slots__ = ("pin", "keeping")
    PIN_FIELD_NUMBER: _ClassVar[int]
    KEEPING_FIELD_NUMBER: _ClassVar[int]
    pin: PinInfo
    keeping: str
    def __init__(self, pin: _Optional[_Union[PinInfo, _Mapping]] = ..., keeping: _Optional[str] = ...) -> None: ...

class PinInfo(_message.Message):
    __slots__ = ("id", "model", "bytes", "kept_in", "problem")
    ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    KEPT_IN_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    id: str
    model: str
    bytes: int
    kept_in: str
    problem: str
    def __init__(self, id: _Optional[str] = ..., model: _Optional[str] = ..., bytes: _Optional[int] = ..., kept_in: _Optional[str] = ..., problem: _Optional[str] = ...) -> None: ...

class UnpinRequest(_message.Message):
    __slots__ = ("id", "pin")
    ID_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    id: str
    pin: PinRequest
    def __init__(self, id: _Optional[str] = ..., pin: _Optional[_Union[PinRequest, _Mapping]] = ...) -> None: ...

class UnpinResponse(_message.Message):
    __slots__ = ("id", "found")
    ID_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    id: str
    found: bool
    def __init__(self, id: _Optional[str] = ..., found: _Optional[bool] = ...) -> None: ...

class ListPinsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListPinsResponse(_message.Message):
    __slots__ = ("pins", "bytes", "budget")
    PINS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    pins: _containers.RepeatedCompositeFieldContainer[PinInfo]
    bytes: int
    budget: int
    def __init__(self, pins: _Optional[_Iterable[_Union[PinInfo, _Mapping]]] = ..., bytes: _Optional[int] = ..., budget: _Optional[int] = ...) -> None: ...

class DescribeModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class DescribeModelResponse(_message.Message):
    __slots__ = ("metadata", "is_batched", "optional_inputs", "shape_tensors")
    METADATA_FIELD_NUMBER: _ClassVar[int]
    IS_BATCHED_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_INPUTS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_TENSORS_FIELD_NUMBER: _ClassVar[int]
    metadata: _inference_pb2.ModelMetadataResponse
    is_batched: bool
    optional_inputs: _containers.RepeatedScalarFieldContainer[str]
    shape_tensors: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, metadata: _Optional[_Union[_inference_pb2.ModelMetadataResponse, _Mapping]] = ..., is_batched: _Optional[bool] = ..., optional_inputs: _Optional[_Iterable[str]] = ..., shape_tensors: _Optional[_Iterable[str]] = ...) -> None: ...

class WarmRequest(_message.Message):
    __slots__ = ("call",)
    CALL_FIELD_NUMBER: _ClassVar[int]
    call: ClientCall
    def __init__(self, call: _Optional[_Union[ClientCall, _Mapping]] = ...) -> None: ...

class WarmResponse(_message.Message):
    __slots__ = ("status", "reason", "error")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    status: str
    reason: str
    error: str
    def __init__(self, status: _Optional[str] = ..., reason: _Optional[str] = ..., error: _Optional[str] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ("bytes", "auto")
    BYTES_FIELD_NUMBER: _ClassVar[int]
    AUTO_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    auto: bool
    def __init__(self, bytes: _Optional[int] = ..., auto: _Optional[bool] = ...) -> None: ...

class ResizeResponse(_message.Message):
    __slots__ = ("previous_bytes", "bytes", "auto")
    PREVIOUS_BYTES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    AUTO_FIELD_NUMBER: _ClassVar[int]
    previous_bytes: int
    bytes: int
    auto: bool
    def __init__(self, previous_bytes: _Optional[int] = ..., bytes: _Optional[int] = ..., auto: _Optional[bool] = ...) -> None: ...

class PrefixRequest(_message.Message):
    __slots__ = ("model", "text", "tokens", "id")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    model: str
    text: str
    tokens: _containers.RepeatedScalarFieldContainer[int]
    id: str
    def __init__(self, model: _Optional[str] = ..., text: _Optional[str] = ..., tokens: _Optional[_Iterable[int]] = ..., id: _Optional[str] = ...) -> None: ...

class PrefixInfo(_message.Message):
    __slots__ = ("model", "id", "source", "is_text", "length", "uses", "refreshes", "reuse")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    IS_TEXT_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    REFRESHES_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    model: str
    id: str
    source: str
    is_text: bool
    length: int
    uses: int
    refreshes: int
    reuse: ReuseStats
    def __init__(self, model: _Optional[str] = ..., id: _Optional[str] = ..., source: _Optional[str] = ..., is_text: _Optional[bool] = ..., length: _Optional[int] = ..., uses: _Optional[int] = ..., refreshes: _Optional[int] = ..., reuse: _Optional[_Union[ReuseStats, _Mapping]] = ...) -> None: ...

class ListPrefixesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListPrefixesResponse(_message.Message):
    __slots__ = ("prefixes",)
    PREFIXES_FIELD_NUMBER: _ClassVar[int]
    prefixes: _containers.RepeatedCompositeFieldContainer[PrefixInfo]
    def __init__(self, prefixes: _Optional[_Iterable[_Union[PrefixInfo, _Mapping]]] = ...) -> None: ...
