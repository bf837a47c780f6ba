"""The REST translator, held against a plain reading of the same JSON."""

import json
import struct

import numpy as np

from infercache.protocol.digest import HASHES
from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.infer_reply import write_infer
from infercache.protocol.kserve.rest.infer_request import read_infer
from infercache.protocol.kserve.tensors import DATATYPES
from infercache_protos import inference
from tests.support.rest_json import echoed, one_input

HASH = HASHES["xxh3"]


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def plainly(text):
    decoded = text.decode("utf-8-sig", "surrogateescape")
    return json.loads(decoded, object_pairs_hook=without_repeats)


def flat(value):
    return [leaf for each in value for leaf in flat(each)] if isinstance(value, list) else [value]


def raw_of(tensor):
    values, datatype = flat(tensor["data"]), tensor["datatype"]
    assert len(values) == np.prod(tensor["shape"], dtype=object)
    if datatype == "BYTES":
        encoded = [value.encode("utf-8", "surrogateescape") for value in values]
        return b"".join(struct.pack("<I", len(each)) + each for each in encoded)
    kinds = {"B": {bool}, "F": {int, float, type(None)}}.get(datatype[0], {int})
    assert set(map(type, values)) <= kinds
    with np.errstate(over="ignore"):
        array = np.array(values, float if datatype[0] == "F" else object)
        narrow = array.astype(DATATYPES[datatype].numpy)
    assert datatype[0] == "F" or narrow.tolist() == values
    return narrow.tobytes()


def translator(data):
    """The first byte chooses the dialect, and how many of the last bytes are binary."""
    choice, body = int.from_bytes(data[:1]), data[1:]
    dialect, end = list(Dialect)[choice & 1], len(body) - choice // 2
    try:
        read = read_infer(body, end if choice > 1 else None, "m", "", dialect, None, HASH)
    except UntranslatableError:
        return
    digests = read.request.hash_tensors(HASH)
    assert digests == read_request(read.request.message).hash_tensors(HASH)
    sent = inference.ModelInferRequest.FromString(read.request.message)
    document = plainly(body[:end])
    assert sent.id == (document.get("id") or "")
    assert [out.name for out in sent.outputs] == [o["name"] for o in document.get("outputs") or []]
    for name, parameter in sent.parameters.items():
        ((_, value),) = parameter.ListFields()
        assert repr(value) == repr(document["parameters"][name])
    for tensor, raw, given in zip(
        sent.inputs, sent.raw_input_contents, document["inputs"], strict=True
    ):
        assert (tensor.name, tensor.datatype) == (given["name"], given["datatype"])
        assert tensor.shape == given["shape"]
        if given.get("data") is None:
            start, end = end, end + given["parameters"]["binary_data_size"]
            assert raw == body[start:end]
        else:
            assert raw == raw_of(given)
    assert end == len(body)
    try:
        written, length = write_infer(echoed(read.request), read.form)
    except UntranslatableError:
        assert choice > 1 or any("data" not in given for given in document["inputs"])
        return
    reply = plainly(written[:length])
    assert reply.get("id", "") == sent.id
    for output, raw, given in zip(
        reply["outputs"], sent.raw_input_contents, document["inputs"], strict=True
    ):
        if "data" not in output:
            assert written.startswith(raw, length)
            length += len(raw)
        elif given.get("data") is not None:
            assert raw_of(output) == raw


def body_seeds():
    rest = '"id":"a","parameters":{"id":"b","n":1,"t":true},"outputs":[{"name":"x"}]'
    binary = {"name": "x", "datatype": "BF16", "shape": [2], "parameters": {"binary_data_size": 4}}
    bodies = [
        one_input("FP32", [2, 2], "[[1,-0.0],[2.5e3,NaN]]", rest),
        one_input("FP64", [150], [0.5] * 150, '"parameters":{"binary_data_output":true}'),
        one_input("INT8", [2], "[-128, 127]", '"id" : "\\u00e9"'),
        one_input("UINT64", [1], "[18446744073709551615]"),
        one_input("BOOL", [2, 1], "[[true],[false]]"),
        one_input("BYTES", [3], r'["a\"]}","\\","\"data\":[1]"]', rest),
    ]
    return [
        *(bytes([choice]) + body for body in bodies for choice in (0, 1)),
        b"\x08" + json.dumps({"inputs": [binary]}).encode() + b"abcd",
    ]
