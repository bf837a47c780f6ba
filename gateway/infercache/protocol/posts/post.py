"""A POST as a ModelInfer request, and back.

The route is the model. The path, and the headers that say how bodies are written, are parameters,
so no rule can take them out of the key. The body is one tensor. Other headers are the metadata.
"""

import json
from typing import Final

from infercache.protocol.headers import SAY_HOW_BODIES_ARE_WRITTEN
from infercache.protocol.kserve.request import Envelope, InferRequest
from infercache.protocol.kserve.scan import REQUEST_RAW_TAG, with_fields
from infercache.protocol.status import Metadata
from infercache_protos import inference

FORMAT: Final = "1"
"""Of requests and of their stored replies. It is in the key, so after a change entries miss."""
BODY: Final = "body"
RELAYED_BODY: Final = "relayed body"
"""The input's name if the response is to stream through, unread."""
_LONGEST_NAME: Final = 512
_HEADER: Final = "header "
SET_FOR_EACH_HOP: Final = (b"host", b"content-length", b"expect")


class Posting:
    """A POST less its body. A client repeats it, so it is read once."""

    def __init__(self, model: str, target: str, headers: Metadata) -> None:
        """`headers` are end-to-end ones, named in lower case."""
        self._model, self._target = model, target
        sent = [header for header in headers if header[0] not in SET_FOR_EACH_HOP]
        self.metadata: Metadata = tuple(
            [h for h in sent if not h[0].startswith(SAY_HOW_BODIES_ARE_WRITTEN)]
        )
        self.of_the_message: dict[str, str] = {}
        for name, value in sent:
            if name.startswith(SAY_HOW_BODIES_ARE_WRITTEN):
                before = self.of_the_message.get(key := name.decode("latin-1"))
                text = value.decode("latin-1")
                self.of_the_message[key] = text if before is None else f"{before}, {text}"
        self.serialized = self._with_input(BODY)
        self.envelope = Envelope(self.serialized)

    def opening(self, headers: dict[str, str]) -> inference.ModelInferRequest:
        """The request, as yet with no input."""
        request = inference.ModelInferRequest(model_name=self._model)
        request.parameters["format"].string_param = FORMAT
        request.parameters["path"].string_param = self._target
        for name, value in headers.items():
            request.parameters[_HEADER + name].string_param = value
        return request

    def relayed(self, body: bytes) -> InferRequest:
        message = with_fields(self._with_input(RELAYED_BODY), REQUEST_RAW_TAG, [body])
        return InferRequest(message, self.envelope, b"", [body], None)

    def _with_input(self, name: str) -> bytes:
        request = self.opening(self.of_the_message)
        request.inputs.add(name=name, datatype="UINT8")  # no shape, so that envelopes repeat
        return request.SerializeToString(deterministic=True)


class Post(InferRequest):
    """One whose body is never parsed. A hit builds no message from it."""

    def __init__(self, posting: Posting, body: bytes) -> None:
        envelope = posting.envelope
        super().__init__(b"", envelope, b"", [body], envelope.bypass)
        self.size = len(posting.serialized) + len(body)
        self._posting = posting
        self._body = body

    @property
    def message(self) -> bytes:
        return with_fields(self._posting.serialized, REQUEST_RAW_TAG, self._tensors)

    def relayed(self) -> InferRequest:
        return self._posting.relayed(self._body)


class Embeddings(InferRequest):
    """A batch of inputs, and the body that it was read from, which goes upstream if they all do."""

    def __init__(self, batch: InferRequest, posting: Posting, body: bytes) -> None:
        super().__init__(batch.message, batch.envelope, b"", batch.tensors, batch.bypass)
        self._posting = posting
        self._body = body

    def outgoing(self) -> bytes:
        return with_fields(self.message, REQUEST_RAW_TAG, [self._body])

    def relayed(self) -> InferRequest:
        return self._posting.relayed(self._body)


def target_of(request: inference.ModelInferRequest) -> str:
    """The path and query; empty if the request stands for no POST in this format."""
    parameters = request.parameters
    if not ("path" in parameters and "format" in parameters and len(request.inputs) == 1):
        return ""
    target: str = parameters["path"].string_param
    return target if target.startswith("/") and parameters["format"].string_param == FORMAT else ""


def model_behind(envelope: Envelope) -> str:
    """One route may lead to several models. As far as can be seen, this tells them apart."""
    if envelope.model_behind is None:
        fields = envelope.parsed.parameters.get("fields")
        named = None if fields is None else json.loads(fields.string_param).get("model")
        envelope.model_behind = f"{target_of(envelope.parsed)} {named}"[:_LONGEST_NAME]
    return envelope.model_behind


def headers_of(request: inference.ModelInferRequest) -> list[tuple[bytes, bytes]]:
    return [
        (name.removeprefix(_HEADER).encode("latin-1"), value.string_param.encode("latin-1"))
        for name, value in sorted(request.parameters.items())
        if name.startswith(_HEADER)
    ]
