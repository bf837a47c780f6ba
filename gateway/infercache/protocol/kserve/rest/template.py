"""Translates the skeleton of an infer request: everything but its `id` and its inputs' data."""

import math
from typing import Any, Final

from infercache.protocol.kserve.bulk import MAX_PARTS
from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.document import expect, read_object, shown, text_of
from infercache.protocol.kserve.rest.elements import Input
from infercache.protocol.kserve.rest.infer_reply import Form
from infercache.protocol.kserve.rest.skeleton import DATA_HOLE, ID_HOLE
from infercache.protocol.kserve.tensors import DATATYPES, element_count
from infercache_protos import inference

_INT64_END: Final = 1 << 63
_UINT64_END: Final = 1 << 64


class Template:
    """The translation of one skeleton. Callers repeat skeletons, so templates are cached."""

    def __init__(self, message: Any, inputs: list[Input], form: Form, holes: int) -> None:
        self.id: bytes = message.id.encode()
        """The request's `id`, if it was left in the skeleton."""
        message.id = ""
        self.serialized: bytes = message.SerializeToString(deterministic=True)
        request = read_request(self.serialized)
        self.envelope = request.envelope
        self.bypass = request.bypass
        self.inputs = inputs
        self.form = form
        self.holes = holes
        self.binary_size = sum([tensor.binary_size for tensor in inputs])
        self.json_elements = sum([tensor.count for tensor in inputs if tensor.array >= 0])


class _Hole:
    """Stands in the parsed skeleton for a `data` array or the `id` that was cut out."""

    def __init__(self, array: int) -> None:
        self.array = array
        """The index of the array among the body's arrays, or -1 for the `id`."""


class _Holes:
    """Counts a skeleton's holes, and gives the JSON parser a _Hole for each."""

    def __init__(self) -> None:
        self.arrays = self.ids = 0

    def fill(self, token: str) -> object:
        """Returns the _Hole for a placeholder: `NaN` for an array, or `Infinity` for the `id`."""
        if token != "NaN":
            self.ids += 1
            return _Hole(-1)
        self.arrays += 1
        return _Hole(self.arrays - 1)


def read_template(skeleton: bytes, model: str, version: str, dialect: Dialect) -> Template | None:
    """Translates a skeleton, or raises UntranslatableError.

    Returns None if the "id" that was cut out is not the request's own, but a nested one.
    """
    holes = _Holes()
    text = skeleton.replace(DATA_HOLE, b"NaN").replace(ID_HOLE, b"Infinity")
    document = read_object(text, holes.fill)
    if holes.arrays != skeleton.count(DATA_HOLE) or holes.ids != skeleton.count(ID_HOLE):
        raise UntranslatableError("NaN and Infinity may stand only in an input's data")
    message = new_message(model, version, dialect)
    request_id = _optional(document, "id", "", dialect)
    if not holes.ids:
        message.id = text_of(request_id, "id")
    elif not isinstance(request_id, _Hole) or request_id.array >= 0:
        return None

    parameters = _parameters_of(document, "parameters", dialect)
    all_binary = expect(
        parameters.pop("binary_data_output", False), bool, "parameters.binary_data_output"
    )
    _add_parameters(message, parameters, "parameters", dialect)
    if dialect is Dialect.TRITON:
        _check_reserved(message, parameters)

    tensors = expect(document.get("inputs"), list, "inputs")
    outputs = expect(_optional(document, "outputs", [], dialect), list, "outputs")
    if len(tensors) + len(outputs) > MAX_PARTS:
        raise UntranslatableError(f"inputs and outputs have more than {MAX_PARTS} tensors")
    inputs = [
        _add_input(message, each, f"inputs[{index}]", dialect) for index, each in enumerate(tensors)
    ]
    if sum([tensor.array >= 0 for tensor in inputs]) != holes.arrays:
        raise UntranslatableError("a data array stands outside inputs")
    chosen = [
        _add_output(message, each, f"outputs[{index}]", dialect)
        for index, each in enumerate(outputs)
    ]
    _check_names(message.inputs, "inputs")
    _check_names(message.outputs, "outputs")
    names = [output.name for output in message.outputs]
    # Triton heeds binary_data_output only where no outputs are listed.
    default = all_binary and not (outputs and dialect is Dialect.TRITON)
    others = frozenset(
        [name for name, binary in zip(names, chosen, strict=True) if binary is (not default)]
    )
    form = Form(dialect, default, others, sum(map(len, others)))
    return Template(message, inputs, form, holes.arrays + holes.ids)


def new_message(model: str, version: str, dialect: Dialect) -> Any:
    """Returns a ModelInferRequest that names just the model and its version."""
    # Triton's gRPC port would read "1st" as 1, and its HTTP port has no such route.
    if dialect is Dialect.TRITON and version.strip("0123456789"):
        raise UntranslatableError(f"the model's version {shown(version)} is not a number")
    return inference.ModelInferRequest(
        model_name=text_of(model, "the model's name"),
        model_version=text_of(version, "the model's version"),
    )


def _optional(members: dict[str, Any], key: str, default: object, dialect: Dialect) -> object:
    """Returns a member's value or the default. Servers other than Triton read null as absent."""
    value = members.get(key, default)
    return default if value is None and dialect is not Dialect.TRITON else value


def _parameters_of(members: dict[str, Any], field: str, dialect: Dialect) -> dict[str, Any]:
    """Returns the `parameters` of a request or a tensor, and refuses shared memory."""
    parameters = expect(_optional(members, "parameters", {}, dialect), dict, field)
    if "shared_memory_region" in parameters:
        raise UntranslatableError(f"{field}.shared_memory_region is not translated")
    return parameters


def _add_parameters(owner: Any, parameters: dict[str, Any], field: str, dialect: Dialect) -> None:
    """Copies JSON parameters into a request or a tensor, each with its protobuf type."""
    for name, value in parameters.items():
        where = f"{field}[{shown(name)}]"
        if "\0" in text_of(name, where):
            raise UntranslatableError(f"{where} has a NUL in its name")
        if isinstance(value, bool):
            owner.parameters[name].bool_param = value
        elif isinstance(value, str):
            owner.parameters[name].string_param = text_of(value, where)
        elif isinstance(value, int) and -_INT64_END <= value < _INT64_END:
            owner.parameters[name].int64_param = value
        elif (
            value is None and dialect is not Dialect.TRITON and name in ("content_type", "headers")
        ):
            continue  # MLServer's own two, for which null is the default
        elif not isinstance(value, (int, float)):
            raise UntranslatableError(f"{where} must be a string, a number, true or false")
        elif dialect is not Dialect.TRITON:
            raise UntranslatableError(
                f"{where} is a number that this server would drop over gRPC; only int64 passes"
            )
        elif isinstance(value, float) and math.isfinite(value):
            owner.parameters[name].double_param = value
        elif name == "priority" and _INT64_END <= value < _UINT64_END:
            owner.parameters[name].uint64_param = value
        else:
            raise UntranslatableError(f"{where} is out of range")


def _check_reserved(message: Any, parameters: dict[str, Any]) -> None:
    """Checks Triton's own parameters as its HTTP port does, and makes `priority` unsigned.

    Its gRPC port checks them differently.
    """
    for name in ("priority", "timeout", "sequence_id"):
        value = parameters.get(name, 0)
        is_named = name == "sequence_id" and isinstance(value, str)
        if not is_named and (type(value) is not int or value < 0):
            raise UntranslatableError(f"parameters.{name} must be an integer, 0 or more")
    for name in parameters:
        if name.startswith("triton_"):
            raise UntranslatableError(f"parameters[{shown(name)}] is reserved by Triton")
    if "priority" in parameters:
        message.parameters["priority"].uint64_param = parameters["priority"]


def _add_input(message: Any, value: object, field: str, dialect: Dialect) -> Input:
    """Adds one JSON input to the message, without its data, and returns its description."""
    members = expect(value, dict, field)
    name = text_of(members.get("name"), f"{field}.name")
    datatype = expect(members.get("datatype"), str, f"{field}.datatype")
    if datatype not in DATATYPES:
        raise UntranslatableError(f"{field}.datatype {shown(datatype)} is not known")
    shape = expect(members.get("shape"), list, f"{field}.shape")
    is_sizes = all(type(size) is int and size < _INT64_END for size in shape)
    count = element_count(shape) if is_sizes else None
    if count is None or count >= _INT64_END:
        raise UntranslatableError(f"{field}.shape must be a few integers, each 0 or more")
    tensor = Input(field, datatype, shape, count, dialect)

    parameters = _parameters_of(members, f"{field}.parameters", dialect)
    data = members.get("data")
    if "binary_data_size" in parameters:
        where = f"{field}.parameters.binary_data_size"
        size = expect(parameters.pop("binary_data_size"), int, where)
        if data is not None:
            raise UntranslatableError(f"{field} has both data and binary_data_size")
        if size < 0 or (tensor.width and size != count * tensor.width):
            raise UntranslatableError(f"{where} does not fit {datatype} of shape {shape}")
        tensor.binary_size = size
    elif not isinstance(data, _Hole):
        raise UntranslatableError(f"{field}.data must be an array")
    elif datatype == "BF16" or (datatype == "FP16" and dialect is Dialect.TRITON):
        raise tensor.refusal(f"cannot hold {datatype}; send it as binary")
    else:
        tensor.array = data.array
    added = message.inputs.add(name=name, datatype=datatype, shape=shape)
    _add_parameters(added, parameters, f"{field}.parameters", dialect)
    return tensor


def _add_output(message: Any, value: object, field: str, dialect: Dialect) -> bool | None:
    """Adds one requested output to the message. Returns its `binary_data`, or None if absent."""
    members = expect(value, dict, field)
    added = message.outputs.add(name=text_of(members.get("name"), f"{field}.name"))
    field += ".parameters"
    parameters = _parameters_of(members, field, dialect)
    binary: bool | None = None
    if "binary_data" in parameters:
        binary = expect(parameters.pop("binary_data"), bool, f"{field}.binary_data")
    if dialect is Dialect.TRITON and "classification" in parameters:
        classes = expect(parameters["classification"], int, f"{field}.classification")
        if classes < 0:
            raise UntranslatableError(f"{field}.classification must be 0 or more")
        if not classes:
            del parameters["classification"]
    _add_parameters(added, parameters, field, dialect)
    return binary


def _check_names(tensors: Any, field: str) -> None:
    """Raises UntranslatableError if two tensors have the same name."""
    seen: set[str] = set()
    for tensor in tensors:
        if tensor.name in seen:
            raise UntranslatableError(f"{field} names {shown(tensor.name)} twice")
        seen.add(tensor.name)
