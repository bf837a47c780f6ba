"""Translates a REST infer request into the ModelInfer request that tritonclient would send."""

from typing import Any, Final

from infercache.protocol.digest import Hash
from infercache.protocol.kserve.memo import Memo
from infercache.protocol.kserve.request import InferRequest, read_request
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.infer_reply import Form
from infercache.protocol.kserve.rest.skeleton import SplitBody
from infercache.protocol.kserve.rest.template import Template, new_message, read_template
from infercache.protocol.kserve.rest.translated import TranslatedRequest
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields
from infercache.protocol.kserve.tensors import DATATYPES, datatype_of, element_count, pack_elements

THREAD_ABOVE_BYTES: Final = 128 << 10
"""The size above which a request's JSON is better read, or a reply's written, in a thread."""

_templates: Final = Memo(read_template)


class RestRequest:
    """A REST inference translated to a gRPC request, with the form that its reply must take."""

    def __init__(self, request: InferRequest, form: Form) -> None:
        self.request = request
        self.form = form
        """How the caller wants its outputs encoded, which is no part of the key."""


def read_infer(
    body: bytes,
    header_length: int | None,
    model: str,
    version: str,
    dialect: Dialect,
    config: Any = None,
    hash_bytes: Hash | None = None,
) -> RestRequest:
    """Translates the body of a REST inference.

    Raises UntranslatableError unless the body has exactly one meaning. Safe in any thread.

    `header_length` is Inference-Header-Content-Length, if it was sent. Where that is 0, the model's
    ModelConfig must be given. Given the hash that keys are made with, an array whose text was seen
    before is not parsed unless the request is forwarded.
    """
    end = len(body) if header_length is None else header_length
    if not 0 <= end <= len(body):
        raise UntranslatableError("Inference-Header-Content-Length is beyond the body's end")
    if header_length == 0:
        return _read_bare_tensor(body, model, version, dialect, config)
    split = SplitBody(body, end, True)
    template = _template_of(split, model, version, dialect)
    if template is None:
        split = SplitBody(body, end, False)
        template = _template_of(split, model, version, dialect)
    if template is None or template.holes != split.holes:
        raise UntranslatableError("the body is not valid JSON: it has a control character")
    if template.binary_size != len(body) - end:
        raise UntranslatableError(
            f"the inputs' binary_data_size add up to {template.binary_size}, "
            f"but {len(body) - end} bytes follow the JSON"
        )
    request = TranslatedRequest(template, split, body, end, hash_bytes)
    return RestRequest(request, template.form)


def _template_of(split: SplitBody, model: str, version: str, dialect: Dialect) -> Template | None:
    """Returns the template for a body's skeleton, from a cache if the skeleton is short."""
    size = len(split.skeleton) + len(model) + len(version)
    return _templates.for_size(size)(split.skeleton, model, version, dialect)


def _read_bare_tensor(
    body: bytes, model: str, version: str, dialect: Dialect, config: Any
) -> RestRequest:
    """Translates a body with no JSON, which Triton takes as the only input, in a batch of one."""
    subject = "Inference-Header-Content-Length is 0, but"
    if config is None or dialect is not Dialect.TRITON:
        raise UntranslatableError(f"{subject} the model's config is not known")
    if len(config.input) != 1 or datatype_of(config.input[0]) not in DATATYPES:
        raise UntranslatableError(f"{subject} the model has not exactly one input")
    declared = config.input[0]
    datatype, shape = datatype_of(declared), list(declared.dims)
    if datatype == "BYTES":
        if shape != [1]:
            raise UntranslatableError(f"{subject} the model's BYTES input has not shape [1]")
        body = pack_elements([body])
    else:
        width = DATATYPES[datatype].width
        if -1 in shape:
            step = width * (element_count([size for size in shape if size != -1]) or 1)
            shape[shape.index(-1)] = len(body) // step
        if not body or element_count(shape) != len(body) / width:
            raise UntranslatableError(f"{subject} the body does not fit the input's shape")
    message = new_message(model, version, dialect)
    batch = [1] if config.max_batch_size else []
    message.inputs.add(name=declared.name, datatype=datatype, shape=batch + shape)
    request = read_request(with_fields(message.SerializeToString(), REQUEST_RAW_TAG, [body]))
    return RestRequest(request, Form(dialect, True))
