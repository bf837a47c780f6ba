"""An ensemble as a graph of steps, and the messages into and out of it, as Triton makes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from infercache.telemetry.outcomes import Reason
from infercache.wire.request import Request
from infercache.wire.scan import REPLY_RAW_TAG, REQUEST_RAW_TAG, delimited, scan
from infercache.wire.tensors import (
    DATATYPES,
    datatype_of,
    element_count,
    raw_holds,
    raw_if_lossless,
)
from infercache_protos import inference

Step = inference.ModelEnsembling.Step


class NotReproducibleError(Exception):
    """Only Triton can say what this call comes to, so it goes there whole."""

    def __init__(self, reason: Reason = Reason.STEPS_UNSUPPORTED) -> None:
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Tensor:
    datatype: str
    shape: tuple[int, ...]
    raw: bytes | memoryview


class Graph:
    """One request's run through an ensemble. Raises NotReproducibleError if anything is unusual."""

    def __init__(self, config: inference.ModelConfig, request: Request) -> None:
        self._config = config
        self._request = request
        parsed = request.envelope.parsed
        asked = [output.name for output in parsed.outputs]
        # Triton lists them in the order of a hash table, which is mostly the config's, reversed.
        self._outputs = [out for out in reversed(config.output) if not asked or out.name in asked]
        if asked and len(asked) != len(self._outputs):
            raise NotReproducibleError
        if any(
            tensor.parameters for tensors in (parsed.inputs, parsed.outputs) for tensor in tensors
        ):
            raise NotReproducibleError
        self.tensors = self._inputs()
        self.steps = self._needed_steps()

    def is_ready(self, step: Step) -> bool:
        return all(name in self.tensors for name in step.input_map.values())

    def request_for(self, step: Step, config: inference.ModelConfig) -> bytes:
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
        for name, source in sorted(step.input_map.items()):
            tensor = self.tensors[source]
            request.inputs.add(name=name, datatype=tensor.datatype, shape=tensor.shape)
            raw.append(delimited(REQUEST_RAW_TAG, tensor.raw))
        return b"".join([request.SerializeToString(deterministic=True), *raw])

    def take(self, step: Step, body: bytes) -> None:
        envelope, _, raw = scan(body, REPLY_RAW_TAG)
        outputs = inference.ModelInferResponse.FromString(envelope).outputs
        if len(raw) != len(outputs) or not step.output_map.keys() <= {out.name for out in outputs}:
            raise NotReproducibleError(Reason.STEP_FAILED)
        for output, data in zip(outputs, raw, strict=True):
            if output.name in step.output_map:
                tensor = Tensor(output.datatype, tuple(output.shape), data)
                self.tensors[step.output_map[output.name]] = tensor

    def reply(self, version: str) -> bytes:
        """Less its `id`."""
        reply = inference.ModelInferResponse(model_name=self._config.name, model_version=version)
        reply.parameters["sequence_id"].int64_param = 0
        reply.parameters["sequence_start"].bool_param = False
        reply.parameters["sequence_end"].bool_param = False
        raw = []
        for declared in self._outputs:
            tensor = self.tensors[declared.name]
            self._check(declared, tensor)
            reply.outputs.add(name=declared.name, datatype=tensor.datatype, shape=tensor.shape)
            raw.append(delimited(REPLY_RAW_TAG, tensor.raw))
        return b"".join([reply.SerializeToString(deterministic=True), *raw])

    def _inputs(self) -> dict[str, Tensor]:
        given = self._request.envelope.parsed.inputs
        tensors = {}
        for index, each in enumerate(given):
            raw = self._request.tensors[index] if self._request.tensors else raw_if_lossless(each)
            if raw is None:
                raise NotReproducibleError
            tensors[each.name] = Tensor(each.datatype, tuple(each.shape), raw)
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
        """Triton would refuse or reshape a tensor that is not just as the config declares it."""
        dims = (*self._batch, *declared.dims)
        count = element_count(tensor.shape)
        if (
            declared.HasField("reshape")
            or declared.is_shape_tensor
            or tensor.datatype != datatype_of(declared)
            or tensor.datatype not in DATATYPES
            or len(dims) != len(tensor.shape)
            or any(want not in (-1, got) for want, got in zip(dims, tensor.shape, strict=True))
            or count is None
            or not raw_holds(DATATYPES[tensor.datatype], tensor.raw, count)
        ):
            raise NotReproducibleError

    def _needed_steps(self) -> list[Step]:
        """Triton runs only the steps that the requested outputs depend on."""
        steps: Sequence[Step] = list(self._config.ensemble_scheduling.step)
        makers: Mapping[str, int] = {
            name: index for index, step in enumerate(steps) for name in step.output_map.values()
        }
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
