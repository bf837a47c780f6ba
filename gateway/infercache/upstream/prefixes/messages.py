"""Builds what the gateway itself sends to an engine: refreshes, and retention hints."""

from collections.abc import Sequence

import numpy as np

from infercache.config.prefixes import Prefixes, Prompt
from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.tensors import DATATYPES, datatype_of, pack_elements
from infercache.upstream.prefixes.prompt import TOKEN_DATATYPES
from infercache_protos.inference import ModelConfig, ModelInferRequest

_RETENTION = "retention_token_range_"
_TOP_PRIORITY, _NO_EXPIRY = 100, -1
_LENGTH_INPUT = "input_lengths"
_ONE_TOKEN: dict[str, list[int] | bytes] = {
    "max_tokens": [1],
    "request_output_len": [1],
    "sampling_param_max_tokens": [1],
    "sampling_parameters": b'{"max_tokens": 1}',
}
"""The inputs that tell TensorRT-LLM's and vLLM's backends to generate as little as they can."""

Values = Sequence[int] | bytes


def refresh_request(
    model: str, settings: Prefixes, config: ModelConfig | None, prefix: Prompt, pinned: bool
) -> bytes:
    """Builds the serialised request that refreshes a prefix.

    The request is the operator's template, or else the least that the model's config suggests, with
    the prefix as its prompt.
    """
    assert settings.input is not None
    request = ModelInferRequest.FromString(settings.template or b"")
    request.model_name = model
    raw = bool(request.raw_input_contents) or not request.inputs
    declared = {each.name for each in config.input} if config else set()
    wanted: dict[str, Values] = {}
    if settings.template is None:
        wanted |= {name: values for name, values in _ONE_TOKEN.items() if name in declared}
    if _LENGTH_INPUT in declared and not prefix.is_text:
        wanted[_LENGTH_INPUT] = [prefix.tokens]
    wanted[settings.input] = (
        prefix.data if prefix.is_text else np.frombuffer(prefix.data, "<i4").tolist()
    )
    if pinned and config and settings.retention_hints and not prefix.is_text:
        wanted |= _hints(request, config, prefix.tokens)
    for name, values in wanted.items():
        _set_input(request, name, values, config, raw=raw)
    return request.SerializeToString()


def with_retention(request: InferRequest, config: ModelConfig, tokens: int) -> bytes:
    """Returns the request with hints that give its first `tokens` top priority for retention.

    No hints are added if the model takes none, or the caller gave its own.
    """
    extra = ModelInferRequest()
    for name, values in _hints(request.envelope.parsed, config, tokens).items():
        _set_input(extra, name, values, config, raw=bool(request.tensors))
    return request.message + extra.SerializeToString()  # protobuf appends to repeated fields


def _hints(request: ModelInferRequest, config: ModelConfig, tokens: int) -> dict[str, Values]:
    """Returns the retention inputs to add, or none if they might make the request fail."""
    hints = {"starts": 0, "ends": tokens, "priorities": _TOP_PRIORITY, "durations_ms": _NO_EXPIRY}
    fitting = {
        each.name
        for each in config.input
        if datatype_of(each) in ("INT32", "INT64") and set(each.dims) <= {-1, 1}
    }
    if (
        not {_RETENTION + "starts", _RETENTION + "ends", _RETENTION + "priorities"} <= fitting
        or any(tensor.name.startswith(_RETENTION) for tensor in request.inputs)
        or (config.max_batch_size and any(tensor.shape[:1] != [1] for tensor in request.inputs))
    ):
        return {}
    return {_RETENTION + name: [v] for name, v in hints.items() if _RETENTION + name in fitting}


def _set_input(
    request: ModelInferRequest, name: str, values: Values, config: ModelConfig | None, *, raw: bool
) -> None:
    """Sets or adds an input, in the datatype and rank of the template's, or else the config's."""
    names = [tensor.name for tensor in request.inputs]
    index = names.index(name) if name in names else len(names)
    datatype, rank = ("BYTES", 1) if isinstance(values, bytes) else ("INT32", 2)
    if name in names:
        datatype, rank = request.inputs[index].datatype, len(request.inputs[index].shape)
    else:
        request.inputs.add(name=name)
        if config and (declared := next((i for i in config.input if i.name == name), None)):
            datatype, rank = datatype_of(declared), len(declared.dims) + bool(config.max_batch_size)
    if datatype not in (("BYTES",) if isinstance(values, bytes) else TOKEN_DATATYPES):
        kind = "text" if isinstance(values, bytes) else "token ids"
        raise ValueError(f"input {name!r} is {datatype}, and cannot hold {kind}")
    elements: Sequence[int | bytes] = [values] if isinstance(values, bytes) else values
    tensor = request.inputs[index]
    tensor.datatype, tensor.shape[:] = datatype, [*[1] * (rank - 1), len(elements)]
    tensor.ClearField("contents")
    if not raw:
        getattr(tensor.contents, DATATYPES[datatype].contents).extend(elements)
        return
    if isinstance(values, bytes):
        data = pack_elements([values])
    else:
        data = np.array(values).astype(DATATYPES[datatype].numpy).tobytes()
    request.raw_input_contents[index : index + 1] = [data]
