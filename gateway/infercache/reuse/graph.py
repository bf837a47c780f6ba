"""Models an ensemble as a graph of steps, and builds its messages just as Triton would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from infercache.protocol.kserve.request import InferRequest
from infercache.protocol.kserve.scan import REPLY_RAW_TAG, REQUEST_RAW_TAG, scan, with_fields
from infercache.protocol.kserve.tensors import (
    DATATYPES,
    datatype_of,
    element_count,
    raw_holds,
    raw_if_lossless,
    too_many_integers,
    too_many_strings,
)
from infercache.protocol.outcome import Reason
from infercache_protos import inference

Step = inference.ModelEnsembling.Step

_NO_SEQUENCE = {
    "sequence_id": inference.InferParameter(int64_param=0),
    "sequence_start": inference.InferParameter(bool_param=False),
    "sequence_end": inference.InferParameter(bool_param=False),
}
_BUCKET_COUNTS = (13, 29, 59, 127)
_MAX_PARAMETERS = 256
"""The most parameters in a request that is run by steps, as each step's request repeats them."""


class NotReproducibleError(Exception):
    """The gateway cannot be sure to give Triton's answer by steps, so Triton must run the call."""

    def __init__(self, reason: Reason = Reason.STEPS_UNSUPPORTED) -> None:
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Tensor:
    """A value that passes between an ensemble's steps."""

    datatype: str
    shape: tuple[int, ...]
    raw: bytes | memoryview
    batch: int = 0
    """The batch size of the request that made it; 0 if that model is unbatched."""


class Graph:
    """Tracks one request's run through an ensemble: the steps it needs, and the tensors so far.

    The constructor and the methods raise NotReproducibleError if anything is unusual.
    """

    def __init__(self, config: inference.ModelConfig, request: InferRequest) -> None:
        self._config = config
        self._request = request
        parsed = request.envelope.parsed
        asked = [output.name for output in parsed.outputs]
        listed = [config.output[i] for i in _reply_order(tuple(out.name for out in config.output))]
        self._outputs = [out for out in listed if not asked or out.name in asked]
        if asked and len(asked) != len(self._outputs):
            raise NotReproducibleError
        if len(parsed.inputs) != len(config.input) or len(parsed.parameters) > _MAX_PARAMETERS:
            raise NotReproducibleError
        if any(each.parameters for side in (parsed.inputs, parsed.outputs) for each in side):
            raise NotReproducibleError
        self.tensors = self._inputs()
        self.steps = self._needed_steps()

    def is_ready(self, step: Step) -> bool:
        """Whether all of a step's inputs have been computed."""
        return all(name in self.tensors for name in step.input_map.values())

    def request_for(self, step: Step, config: inference.ModelConfig) -> bytes:
        """Builds the serialised request for a step. `config` is that of the step's model."""
        request = inference.ModelInferRequest(
            model_name=step.model_name,
            model_version="" if step.model_version == -1 else str(step.model_version),
            id=self._request.id.decode(),
            parameters=self._request.envelope.parsed.parameters,
        )
        # Naming none asks for all, and is what other callers of the step most likely do.
        if set(step.output_map) != {output.name for output in config.output}:
            for name in sorted(step.output_map):
                request.outputs.add(name=name)
        raw = []
        for name, tensor in self._inputs_of(step, config).items():
            request.inputs.add(name=name, datatype=tensor.datatype, shape=tensor.shape)
            raw.append(tensor.raw)
        return with_fields(request.SerializeToString(deterministic=True), REQUEST_RAW_TAG, raw)

    def take(self, step: Step, config: inference.ModelConfig, body: bytes) -> None:
        """Reads a step's serialised reply, and adds its outputs to the known tensors."""
        envelope, _, raw = scan(body, REPLY_RAW_TAG)
        reply = inference.ModelInferResponse.FromString(envelope)
        # Triton drops a step's other parameters, but hands these on to later steps and the caller.
        if any(reply.parameters.get(name, idle) != idle for name, idle in _NO_SEQUENCE.items()):
            raise NotReproducibleError
        outputs, first = reply.outputs, next(iter(self._inputs_of(step, config).values()))
        batch = first.shape[0] if config.max_batch_size and first.shape else 0
        if len(raw) != len(outputs) or not step.output_map.keys() <= {out.name for out in outputs}:
            raise NotReproducibleError(Reason.STEP_FAILED)
        for output, data in zip(outputs, raw, strict=True):
            if output.name in step.output_map:
                tensor = Tensor(output.datatype, tuple(output.shape), data, batch)
                self.tensors[step.output_map[output.name]] = tensor

    def reply(self, version: str) -> bytes:
        """Builds the ensemble's serialised reply, without its `id`."""
        reply = inference.ModelInferResponse(model_name=self._config.name, model_version=version)
        raw = []
        for declared in self._outputs:
            tensor = _rebatched(self.tensors[declared.name], declared.dims, self._config)
            self._check(declared, tensor)
            if tensor.raw:  # Triton adds them as it copies an output's bytes
                for name, idle in _NO_SEQUENCE.items():
                    reply.parameters[name].CopyFrom(idle)
            reply.outputs.add(name=declared.name, datatype=tensor.datatype, shape=tensor.shape)
            raw.append(tensor.raw)
        return with_fields(reply.SerializeToString(deterministic=True), REPLY_RAW_TAG, raw)

    def _inputs_of(self, step: Step, config: inference.ModelConfig) -> dict[str, Tensor]:
        """Returns a step's input tensors, under the names that its model gives them."""
        declared = {each.name: each for each in config.input}
        if any(name not in declared or declared[name].is_shape_tensor for name in step.input_map):
            raise NotReproducibleError
        return {
            name: _rebatched(self.tensors[source], declared[name].dims, config)
            for name, source in sorted(step.input_map.items())
        }

    def _inputs(self) -> dict[str, Tensor]:
        """Checks the request's inputs against the ensemble's config, and returns them by name."""
        given = self._request.envelope.parsed.inputs
        if too_many_strings(given) or too_many_integers(given):
            raise NotReproducibleError
        tensors = {}
        for index, each in enumerate(given):
            raw = self._request.tensors[index] if self._request.tensors else raw_if_lossless(each)
            if raw is None:
                raise NotReproducibleError
            batch = each.shape[0] if self._config.max_batch_size and each.shape else 0
            tensors[each.name] = Tensor(each.datatype, tuple(each.shape), raw, batch)
        if not tensors or tensors.keys() != {declared.name for declared in self._config.input}:
            raise NotReproducibleError
        self._batch = next(iter(tensors.values())).shape[:1] if self._config.max_batch_size else ()
        if self._config.max_batch_size and not (0,) < self._batch <= (self._config.max_batch_size,):
            raise NotReproducibleError
        for declared in self._config.input:
            self._check(declared, tensors[declared.name])
        return tensors

    def _check(
        self, declared: inference.ModelInput | inference.ModelOutput, tensor: Tensor
    ) -> None:
        """Requires a tensor to be just as declared, or Triton would refuse or reshape it."""
        dims = (*self._batch, *declared.dims)
        count = element_count(tensor.shape)
        if (
            declared.HasField("reshape")
            or declared.is_shape_tensor
            or tensor.datatype != datatype_of(declared)
            or tensor.datatype not in DATATYPES
            or not _fits(dims, tensor.shape)
            or count is None
            or not raw_holds(DATATYPES[tensor.datatype], tensor.raw, count)
        ):
            raise NotReproducibleError

    def _needed_steps(self) -> list[Step]:
        """Returns the steps that the requested outputs depend on. Triton runs no others."""
        steps: Sequence[Step] = list(self._config.ensemble_scheduling.step)
        makers: Mapping[str, int] = {
            name: index for index, step in enumerate(steps) for name in step.output_map.values()
        }
        # Asked for only some outputs, Triton can prune a needed step whose output is also read.
        read = {name for step in steps for name in step.input_map.values()}
        declared = {output.name for output in self._config.output}
        if len(self._outputs) < len(declared) and read & declared:
            raise NotReproducibleError
        needed: set[int] = set()
        wanted = [output.name for output in self._outputs]
        while wanted:
            if (name := wanted.pop()) in self.tensors:
                continue
            if name not in makers or steps[makers[name]].model_namespace:
                raise NotReproducibleError
            if makers[name] not in needed:
                needed.add(makers[name])
                wanted += steps[makers[name]].input_map.values()
        return [steps[index] for index in sorted(needed)]


def _fits(dims: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a shape matches declared dimensions, in which -1 stands for any size."""
    return len(dims) == len(shape) and all(
        want in (-1, got) for want, got in zip(dims, shape, strict=True)
    )


def _rebatched(tensor: Tensor, dims: Sequence[int], taker: inference.ModelConfig) -> Tensor:
    """Adds or drops a batch of one, as Triton does between a batched and an unbatched model."""
    if taker.max_batch_size and not tensor.batch and _fits(dims, tensor.shape):
        return replace(tensor, shape=(1, *tensor.shape))
    if not taker.max_batch_size and tensor.batch == 1 and not _fits(dims, tensor.shape):
        return replace(tensor, shape=tensor.shape[1:])
    return tensor


@lru_cache(maxsize=1024)
def _reply_order(names: tuple[str, ...]) -> tuple[int, ...]:
    """Returns the indexes of a config's outputs, in the order in which Triton's reply lists them.

    That is the order of libstdc++'s hash table, when it is filled in the config's order.
    """
    hashes = [_string_hash(name.encode()) for name in names]
    order: list[int] = []
    for buckets in _BUCKET_COUNTS:
        arrivals, order = [*order, *range(len(order), min(len(names), buckets))], []
        for index in arrivals:  # each goes to the head of its bucket, or else of the whole list
            taken = [hashes[other] % buckets for other in order]
            bucket = hashes[index] % buckets
            order.insert(taken.index(bucket) if bucket in taken else 0, index)
        if len(order) == len(names):
            return tuple(order)
    raise NotReproducibleError


def _string_hash(data: bytes) -> int:
    """Hashes bytes as libstdc++'s `std::hash` does: MurmurHash64A, with its seed."""
    factor, mask = 0xC6A4A7935BD1E995, (1 << 64) - 1
    state = 0xC70F6907 ^ (len(data) * factor & mask)
    for start in range(0, len(data), 8):
        word = int.from_bytes(data[start : start + 8], "little")
        if start + 8 <= len(data):
            word = word * factor & mask
            word = (word ^ word >> 47) * factor & mask
        state = (state ^ word) * factor & mask
    state = (state ^ state >> 47) * factor & mask
    return state ^ state >> 47
