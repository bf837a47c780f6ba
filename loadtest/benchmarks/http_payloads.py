"""The benchmarks' payloads over HTTP: as REST, in JSON or with binary tensors, or to a route."""

import json
from dataclasses import dataclass
from functools import cached_property

from infercache_protos import inference
from loadtest.payloads import ID, KEY_BYTES, Payload

_LAST = 0.11111111
"""Stands last in a JSON tensor. The load writes the input's key over its digits."""


@dataclass(frozen=True)
class OverHttp:
    """A payload as `tritonclient.http` sends it. The reply comes in the same form."""

    payload: Payload
    form: str
    """`JSON` or `binary`."""

    def __getattr__(self, name):
        return getattr(self.payload, name)

    @property
    def label(self):
        return f"{self.payload.label}, as {self.form}"

    @cached_property
    def frame(self):
        """The whole request, from its first line."""
        floats, is_binary = self.payload.floats(), self.form == "binary"
        tensor = {"name": "input", "shape": self.shape, "datatype": "FP32"}
        request = {"id": ID, "inputs": [tensor]}
        if is_binary:
            tensor["parameters"] = {"binary_data_size": floats.nbytes}
            request["parameters"] = {"binary_data_output": True}
        else:
            tensor["data"] = [*floats.ravel().tolist()[:-1], _LAST]
        text = json.dumps(request, separators=(",", ":")).encode()
        body = text + floats.tobytes() * is_binary
        lines = [
            f"POST /v2/models/{self.name}/infer HTTP/1.1",
            "Host: localhost",
            "User-Agent: infercache-load",
            f"Content-Length: {len(body)}",
            *[f"Inference-Header-Content-Length: {len(text)}"] * is_binary,
        ]
        return "\r\n".join([*lines, "", ""]).encode() + body

    @property
    def key_offsets(self):
        end = len(self.frame) if self.form == "binary" else self.frame.rindex(b"]}]}")
        return [end - KEY_BYTES]


@dataclass(frozen=True)
class ToRoute(OverHttp):
    """A payload's tensor as the whole body of a POST. The call's id is a header."""

    form: str = "binary"
    folder: str = ""
    """What its path has before the payload's name."""
    way: str = ""
    """What becomes of it there, for tables."""

    @property
    def label(self):
        return f"{self.payload.label}, {self.way}" if self.way else self.payload.label

    @cached_property
    def frame(self):
        (body,) = inference.ModelInferRequest.FromString(self.payload.frame[5:]).raw_input_contents
        lines = [
            f"POST {self.folder}/{self.name} HTTP/1.1",
            "Host: localhost",
            "User-Agent: infercache-load",
            "Accept: */*",
            "Content-Type: application/octet-stream",
            f"X-Request-Id: {ID}",
            f"Content-Length: {len(body)}",
        ]
        return "\r\n".join([*lines, "", ""]).encode() + body
