"""Seeded REST requests for the models of `models.py`: sound, faulty, and of doubtful meaning."""

import json
import math
from dataclasses import dataclass, field

import numpy as np
from tritonclient.utils import serialize_byte_tensor, triton_to_np_dtype

from tests.support.rest_calls import COMPRESS, HEADER_LENGTH
from tests.triton.models import DATATYPES

# None that Triton's own parser reads one last bit off as FP64, as it does 1e-30.
_FLOATS = [0.0, -0.0, 0.1, 1, -2.5, 2.0**-20, 65504.0, math.nan, math.inf, -math.inf]
_TEXTS = ["", "a", "A", 'é"\\\n', "a\0b", "😀", "[1,2]"]
_PARAMETERS = [{}, {"scale": 2}, {"scale": 3}, {"scale": True}, {"a": "1"}, {"a": 1}, {"a": 1.5}]


@dataclass
class Draft:
    """A request that a fault can still change."""

    model: str
    document: dict
    binary: bytes = b""
    headers: dict = field(default_factory=dict)
    edit: object = bytes
    """Applied to the JSON text."""
    indent: int | None = None

    @property
    def tensor(self):
        return self.document["inputs"][0]

    def sent(self):
        """The arguments of `ask`, after the address."""
        text = self.edit(json.dumps(self.document, indent=self.indent).encode())
        headers = ({HEADER_LENGTH: str(len(text))} if self.binary else {}) | self.headers
        body = COMPRESS.get(headers.get("Content-Encoding"), bytes)(text + self.binary)
        return "POST", f"/v2/models/{self.model}/infer", body, headers


def _elements(chance, datatype):
    if datatype.startswith(("INT", "UINT")):
        limits = np.iinfo(triton_to_np_dtype(datatype))
        choices = [limits.min, limits.max, limits.max - 1, 0, 1]
    else:
        choices = {"BOOL": [True, False], "BYTES": _TEXTS}.get(datatype, _FLOATS)
    return chance.choices(choices, k=4)


def _tensor(chance, name, datatype, elements, shape, as_binary):
    """Its JSON, and its part of what follows the JSON."""
    tensor = {"name": name, "datatype": datatype, "shape": shape}
    if not as_binary:
        nested = np.array(elements, object).reshape(shape).tolist()
        return tensor | {"data": chance.choice([elements, nested])}, b""
    array = np.array(elements, triton_to_np_dtype(datatype))
    if datatype == "BYTES":
        raw = serialize_byte_tensor(np.array([text.encode() for text in elements], object)).item()
    else:
        raw = array.tobytes()
    return tensor | {"parameters": {"binary_data_size": len(raw)}}, raw


def _echo(chance, datatypes):
    inputs, binary, outputs = [], b"", []
    for datatype in datatypes:
        has_no_json = datatype in ("FP16", "BF16")
        shape, elements = chance.choice([[1, 4], [2, 2]]), _elements(chance, datatype)
        as_binary = has_no_json or chance.random() < 0.4
        tensor, raw = _tensor(chance, f"in_{datatype}", datatype, elements, shape, as_binary)
        inputs.append(tensor)
        binary += raw
        wanted = {"binary_data": has_no_json or chance.random() < 0.4}
        outputs.append({"name": f"out_{datatype}", "parameters": wanted})
    return Draft("echo", {"inputs": inputs, "outputs": outputs}, binary)


def sums(chance, as_binary=False):
    """Few choices for each part, so that many requests differ from an earlier one in just one."""
    elements, shape = [chance.choice([71, 72]), 2, 3, 4], chance.choice([[1, 4], [2, 2]])
    tensor, raw = _tensor(chance, "x", "INT32", elements, shape, as_binary)
    document = {"inputs": [tensor], "parameters": dict(chance.choice(_PARAMETERS))}
    if chance.random() < 0.3:
        document["parameters"]["binary_data_output"] = chance.random() < 0.7
    if names := chance.choice([(), (), ("rows",), ("tenant", "columns")]):
        wishes = [{}, {"binary_data": True}, {"binary_data": False}]
        document["outputs"] = [{"name": n, "parameters": {**chance.choice(wishes)}} for n in names]
        if names == ("rows",) and chance.random() < 0.6:
            document["outputs"][0]["parameters"] |= {"classification": chance.randrange(3)}
    headers = chance.choice([{}, {}, {"x-tenant": "a"}, {"x-tenant": "b"}])
    return Draft("sums", document, raw, headers)


def _vector(chance):
    model = chance.choice(
        ["versioned", "versioned/versions/2", "versioned/versions/10", "around_double"]
    )
    elements = [chance.choice([71, 72])] * chance.choice([1, 600])
    tensor, raw = _tensor(chance, "x", "INT32", elements, [len(elements)], chance.random() < 0.4)
    return Draft(model, {"inputs": [tensor]}, raw)


def sound(chance):
    """Each datatype alone and among others, and requests with parameters and versions."""
    drafts = [_echo(chance, [datatype]) for datatype in [*DATATYPES, "BF16"] * 3]
    for _ in range(30):
        drafts += [_echo(chance, chance.sample(DATATYPES, 3)), _vector(chance)]
        drafts += [sums(chance), sums(chance, as_binary=True)]
    for draft in drafts:
        if chance.random() < 0.7:
            draft.document["id"] = chance.choice(["", 'é"', str(chance.random())])
        for header in ("Content-Encoding", "Accept-Encoding"):
            if chance.random() < 0.2:
                draft.headers[header] = chance.choice(list(COMPRESS))
        draft.indent = chance.choice([None, None, 1])
        draft.document = dict(chance.sample(list(draft.document.items()), len(draft.document)))
    return drafts


def _set(name, value):
    return lambda draft: setattr(draft, name, value)


def _in_tensor(**fields):
    return lambda draft: draft.tensor.update(fields)


def _in_document(**fields):
    return lambda draft: draft.document.update(fields)


def _echoing(datatype, data):
    tensor = {"name": f"in_{datatype}", "datatype": datatype, "shape": [1, 1], "data": data}
    return lambda draft: vars(draft).update(model="echo", document={"inputs": [tensor]})


def _with_binary(size, sent):
    def change(draft):
        del draft.tensor["data"]
        draft.tensor["parameters"], draft.binary = {"binary_data_size": size}, bytes(sent)

    return change


FAULTS = {
    "unknown model": _set("model", "absent"),
    "unknown version": _set("model", "sums/versions/7"),
    "wordy version": _set("model", "sums/versions/1st"),
    "decoupled model": _set("model", "one_by_one"),
    "sequence model without a sequence": _set("model", "running_total"),
    "unknown output": _in_document(outputs=[{"name": "absent"}]),
    "output without a name": _in_document(outputs=[{}]),
    "no inputs": _in_document(inputs=[]),
    "inputs not a list": _in_document(inputs={}),
    "id not text": _in_document(id=1),
    "parameter a list": _in_document(parameters={"a": [1]}),
    "parameter null": _in_document(parameters={"a": None}),
    "priority as text": _in_document(parameters={"priority": "1"}),
    "reserved parameter": _in_document(parameters={"triton_x": 1}),
    "repeated input": lambda draft: draft.document["inputs"].append(draft.tensor),
    "unknown input": _in_tensor(name="absent"),
    "unknown datatype": _in_tensor(datatype="INT33"),
    "other datatype": _in_tensor(datatype="UINT32"),
    "other rank": _in_tensor(shape=[4]),
    "negative shape": _in_tensor(shape=[-1, 4]),
    "too few elements": _in_tensor(data=[1, 2, 3]),
    "too many elements": _in_tensor(data=[1, 2, 3, 4, 5]),
    "float as an integer": _in_tensor(data=[1.0, 2, 3, 4]),
    "text as an integer": _in_tensor(data=["1", 2, 3, 4]),
    "null as an integer": _in_tensor(data=[None, 2, 3, 4]),
    "no data": lambda draft: draft.tensor.pop("data"),
    "no shape": lambda draft: draft.tensor.pop("shape"),
    "number as a BOOL": _echoing("BOOL", [1]),
    "number as BYTES": _echoing("BYTES", [1]),
    "null as a float": _echoing("FP32", [None]),
    "FP16 in JSON": _echoing("FP16", [1.0]),
    "binary tensor cut short": _with_binary(16, 12),
    "binary tensor too small": _with_binary(12, 12),
    "header length past the end": lambda draft: draft.headers.update({HEADER_LENGTH: "99999"}),
    "header length not a number": lambda draft: draft.headers.update({HEADER_LENGTH: "x"}),
    "unknown encoding": lambda draft: draft.headers.update({"Content-Encoding": "br"}),
    "empty body": _set("edit", lambda text: b""),
    "cut short": _set("edit", lambda text: text[:-1]),
    "text after the end": _set("edit", lambda text: text + b"x"),
    "trailing comma": _set("edit", lambda text: text.replace(b"4]", b"4,]")),
    "leading zero": _set("edit", lambda text: text.replace(b"3,", b"03,")),
}
"""Each makes Triton refuse a request from `sums`."""

DOUBTS = {
    "repeated key": (_set("edit", lambda text: text[:-1] + b',"inputs":[]}'), "inputs"),
    "integer that wraps": (_echoing("UINT8", [300]), "data"),
}
"""Triton answers these, but another server might answer otherwise. Each with the field at fault."""
