"""A REST request becomes the one that tritonclient would send over gRPC, or is refused."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient import grpc as tritonclient
from tritonclient.grpc._utils import _get_inference_request
from tritonclient.utils import np_to_triton_dtype

from infercache.protocol.digest import HASHES
from infercache.protocol.headers import KeyedHeaders
from infercache.protocol.key import keyspace
from infercache.protocol.kserve.key import derive_key
from infercache.protocol.kserve.request import read_request
from infercache.protocol.kserve.rest.dialect import Dialect, UntranslatableError
from infercache.protocol.kserve.rest.infer_reply import write_infer
from infercache.protocol.kserve.rest.infer_request import read_infer
from infercache.protocol.outcome import Reason
from infercache_protos import inference
from tests.support.rest_json import echoed, one_input

TRITON, OTHER = Dialect.TRITON, Dialect.OTHER
XXH3 = HASHES["xxh3"]
LONG = 70_000
"""Elements enough for an array to be parsed in chunks."""


def read(body, dialect=TRITON, header_length=None, config=None, hash_bytes=XXH3):
    return read_infer(body, header_length, "m", "1", dialect, config, hash_bytes)


def sent(body, *more, **options):
    return inference.ModelInferRequest.FromString(read(body, *more, **options).request.message)


def key(request, dialect=TRITON, hash_bytes=XXH3):
    names = dict.fromkeys(("upstream", "model", "version", "revision"), "")
    space = keyspace(
        hash_bytes,
        **names,
        generation=b"",
        fingerprint=b"",
        triton=dialect is TRITON,
        ignored_metadata=frozenset(),
    )
    return derive_key(space, KeyedHeaders(()), request)


def around(rest):
    return one_input("INT32", [1], "[1]", rest)


def refusal(body, *more, **options):
    with pytest.raises(UntranslatableError) as raised:
        read(body, *more, **options)
    return str(raised.value)


SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=6)
NAMES = st.sampled_from(["id", "data", "a", 'é"', "x\\"])
TENSORS = st.one_of(
    arrays.arrays(st.sampled_from("? i1 i2 i4 i8 u1 u2 u4 u8".split()), SHAPES),  # noqa: SIM905
    *(
        arrays.arrays(kind, SHAPES, elements={"allow_nan": False, "allow_infinity": False})
        for kind in ("f4", "f8")
    ),
    arrays.arrays(object, SHAPES, elements=st.text('"data":[]{},\\ \0é😀') | st.text()),
)
VALUES = st.booleans() | st.text() | st.integers(-(2**63), 2**63 - 1)


@settings(max_examples=120)
@given(
    tensors=st.dictionaries(NAMES, TENSORS, min_size=1, max_size=3),
    dialect=st.sampled_from(Dialect),
    request_id=st.text("ab") | st.text(),
    outputs=st.dictionaries(NAMES, st.integers(0, 2), max_size=2),
    data=st.data(),
)
def test_a_request_is_tritonclients_and_its_tensors_come_back(
    tensors, dialect, request_id, outputs, data
):
    doubles = (
        st.floats(allow_nan=False, allow_infinity=False) if dialect is TRITON else st.nothing()
    )
    parameters = data.draw(st.dictionaries(NAMES, VALUES | doubles, max_size=3))
    inputs, described, tail = [], [], b""
    for name, array in tensors.items():
        datatype = np_to_triton_dtype(array.dtype)
        inputs.append(tritonclient.InferInput(name, list(array.shape), datatype))
        raw = inputs[-1].set_data_from_numpy(array)._get_content()
        tensor = {"name": name, "datatype": datatype, "shape": array.shape}
        form = data.draw(st.sampled_from(["flat", "nested", "binary"]))
        if form == "binary":
            tensor["parameters"], tail = {"binary_data_size": len(raw)}, tail + raw
        else:
            tensor["data"] = (array.ravel() if form == "flat" else array).tolist()
        described.append(dict(data.draw(st.permutations(list(tensor.items())))))
    members = {"id": request_id, "inputs": described, "parameters": parameters}
    members["outputs"] = [
        {"name": name, "parameters": {"classification": classes} if classes else {}}
        for name, classes in outputs.items()
    ]
    text = json.dumps(
        dict(data.draw(st.permutations(list(members.items())))),
        indent=data.draw(st.sampled_from([None, 1])),
        ensure_ascii=data.draw(st.booleans()),
    ).encode()
    wanted = [tritonclient.InferRequestedOutput(*output) for output in outputs.items()]
    expected = _get_inference_request(
        "m", inputs, "1", request_id, wanted, 0, False, False, 0, None, parameters
    ).SerializeToString()

    for _ in ("first sight", "from the memos"):
        request, form = (it := read(text + tail, dialect, len(text))).request, it.form
        assert key(request, dialect) == key(read_request(expected), dialect)
        parse = inference.ModelInferRequest.FromString
        assert parse(request.message) == parse(expected)
    reply = json.loads(write_infer(echoed(request), form)[0])
    assert reply.get("id", "") == request_id
    for output, array in zip(reply["outputs"], tensors.values(), strict=True):
        assert repr(output["data"]) == repr(array.ravel().tolist())


@pytest.mark.parametrize("padding", [0, 100, LONG])
@pytest.mark.parametrize(
    ("dialect", "datatype", "text", "raw"),
    [
        (TRITON, "FP32", "NaN", struct.pack("<f", np.nan)),
        (TRITON, "FP64", "-Infinity", struct.pack("<d", -np.inf)),
        (TRITON, "FP32", "1e39", struct.pack("<f", np.inf)),
        (TRITON, "FP32", "-0.0", b"\0\0\0\x80"),
        (TRITON, "FP32", "16777217", struct.pack("<f", 16777216)),
        (TRITON, "FP32", "1e-45", b"\1\0\0\0"),
        (TRITON, "FP64", str(2**70), struct.pack("<d", 2**70)),
        (TRITON, "INT64", str(-(2**63)), bytes(7) + b"\x80"),
        (TRITON, "UINT64", str(2**64 - 1), b"\xff" * 8),
        (TRITON, "BOOL", "true", b"\1"),
        (TRITON, "BYTES", '"\udcff\\u00e9"', b"\3\0\0\0\xff\xc3\xa9"),
        (OTHER, "FP32", "null", struct.pack("<f", np.nan)),
        (OTHER, "FP16", "0.1", struct.pack("<e", 0.1)),
    ],
)
def test_an_element_is_read_exactly(dialect, datatype, text, raw, padding):
    zero = {"BOOL": "false,", "BYTES": '"",'}.get(datatype, "0,")
    body = one_input(datatype, [padding + 1], f"[{zero * padding}{text}]")
    width = 4 if datatype == "BYTES" else len(raw)
    assert sent(body, dialect).raw_input_contents == [bytes(padding * width) + raw]


@pytest.mark.parametrize("padding", [0, 100, LONG])
@pytest.mark.parametrize(
    ("dialect", "datatype", "text", "why"),
    [
        (TRITON, "UINT8", "256", "out of range for UINT8"),
        (TRITON, "UINT32", "-1", "out of range"),
        (TRITON, "UINT64", "-1", "out of range"),
        (TRITON, "UINT64", str(2**64), "out of range"),
        (TRITON, "INT64", str(2**63), "out of range"),
        (TRITON, "FP64", "1e400", "out of range"),
        (TRITON, "INT32", "1.0", "has 1.0, which is not INT32"),
        (TRITON, "INT32", "true", "has true"),
        (TRITON, "INT32", "NaN", "has NaN"),
        (TRITON, "BOOL", "1", "has 1, which is not BOOL"),
        (TRITON, "FP32", "null", "has null"),
        (TRITON, "FP32", '"1"', 'has "1"'),
        (TRITON, "FP32", "01", "not valid JSON"),
        (TRITON, "FP32", "1,", "not valid JSON"),
        (TRITON, "FP32", "1],[1", "not valid JSON"),
        (TRITON, "FP32", "1,2", "elements, but shape"),
        (TRITON, "FP32", "[]", "elements, but shape"),
        (TRITON, "FP32", "[" * 70 + "1" + "]" * 70, "more than 64 deep"),
        (TRITON, "FP16", "1", "send it as binary"),
        (TRITON, "BYTES", "1", "not a string"),
        (TRITON, "BYTES", '"a","b"', "elements, but shape"),
        (TRITON, "BYTES", '"\\udcff"', "not valid JSON"),
        (TRITON, "BYTES", "[" * 70 + '"a"' + "]" * 70, "more than 64 deep"),
        (OTHER, "BF16", "1", "send it as binary"),
        (OTHER, "FP32", "NaN", "has NaN, which is not JSON"),
        (OTHER, "FP32", "1e39", "out of range"),
        (OTHER, "FP32", "[1]", "neither flat nor nested as shape"),
        (OTHER, "BYTES", '["a"]', "neither flat nor nested as shape"),
        (OTHER, "BYTES", '"\udcff"', "not UTF-8"),
    ],
)
def test_an_element_with_no_one_meaning_is_refused(dialect, datatype, text, why, padding):
    zero = {"BOOL": "false,", "BYTES": '"",'}.get(datatype, "0,")
    body = one_input(datatype, [padding + 1], f"[{zero * padding}{text}]")
    for _ in ("first sight", "again"):
        said = refusal(body, dialect)
        assert said.startswith("inputs[0].data ") and why in said


@pytest.mark.parametrize("dialect", Dialect)
@pytest.mark.parametrize("nested", [False, True])
def test_a_large_tensor_is_read_whole(dialect, nested):
    image = np.random.default_rng(1).standard_normal((3, 100, 101), np.float32)
    body = one_input("FP32", [3, 100, 101], (image if nested else image.ravel()).tolist())
    assert sent(body, dialect).raw_input_contents == [image.tobytes()]


@pytest.mark.parametrize("flaw", ["[,1]", "[1,]", "1,,1", "1],[1"])
def test_a_flaw_is_seen_wherever_a_chunk_ends(flaw):
    for count in range(65530, 65538):
        for total in (count + 11, count + 12):
            data = f"[{'0,' * count}{flaw}{',0' * 10}]"
            assert "inputs[0].data" in refusal(one_input("INT8", [total], data))


def test_triton_flattens_ragged_data():
    assert sent(one_input("INT8", [3], "[1,[],[[2],3]]")).raw_input_contents == [b"\1\2\3"]


@pytest.mark.parametrize(
    ("dialect", "body", "why"),
    [
        (TRITON, b"", "not valid JSON"),
        (TRITON, b"[]", "the body must be an object"),
        (TRITON, b"{}", "inputs must be an array"),
        (TRITON, around("") + b"x", "not valid JSON"),
        (TRITON, around("")[:-4], "not a whole JSON array"),
        (TRITON, around("").replace(b"[1]}", b"\0}"), "control character"),
        (TRITON, around('"id":"a","id":"b"'), 'the key "id" is repeated'),
        (TRITON, one_input("INT8", [1], '[1],"data":[2]'), 'the key "data" is repeated'),
        (TRITON, one_input("INT8", [1], '[1],"d\\u0061ta":[2]'), 'the key "data" is repeated'),
        (TRITON, one_input("INT8", [1], "NaN"), "only in an input's data"),
        (TRITON, one_input("INT8", [1], "1"), "inputs[0].data must be an array"),
        (TRITON, one_input("INT9", [1], "[1]"), 'inputs[0].datatype "INT9"'),
        (TRITON, one_input("INT8", [-1], "[1]"), "inputs[0].shape"),
        (TRITON, one_input("INT8", [1.0], "[1]"), "inputs[0].shape"),
        (TRITON, one_input("INT8", [0, 2**63], "[]"), "inputs[0].shape"),
        (TRITON, one_input("INT8", [2**40, 2**20], "[[1]]"), "has 1 elements"),
        (TRITON, one_input("INT8", [1], "[1]", name="\\ud800"), "inputs[0].name is not valid"),
        (TRITON, around('"id":5'), "id must be a string"),
        (TRITON, around('"id":"\udcff"'), "not UTF-8"),
        (TRITON, around('"data":[1 1]'), "outside inputs"),
        (TRITON, around('"outputs":null'), "outputs must be an array"),
        (TRITON, around('"outputs":[{"name":"y"},{"name":"y"}]'), 'outputs names "y" twice'),
        (TRITON, around('"parameters":{"a":[1]}'), 'parameters["a"] must be'),
        (TRITON, around('"parameters":{"a":null}'), 'parameters["a"] must be'),
        (TRITON, around('"parameters":{"a":1e999}'), 'parameters["a"] is out of range'),
        (TRITON, around(f'"parameters":{{"a":{2**63}}}'), 'parameters["a"] is out of range'),
        (TRITON, around('"parameters":{"a\\u0000":1}'), "NUL"),
        (TRITON, around('"parameters":{"timeout":-1}'), "parameters.timeout"),
        (TRITON, around('"parameters":{"triton_enable_empty_final_response":true}'), "reserved"),
        (TRITON, around('"parameters":{"binary_data_output":1}'), "binary_data_output must be"),
        (
            TRITON,
            around('"outputs":[{"name":"y","parameters":{"shared_memory_region":"r"}}]'),
            "outputs[0].parameters.shared_memory_region",
        ),
        (TRITON, around(f'"x":{"[" * 65}{"]" * 65}'), "more than 64 deep"),
        (TRITON, around(f'"x":{"[" * 100_000}'), "more than 64 deep"),
        (TRITON, around(f'"x":{"1" * 5000}'), "too many digits"),
        (TRITON, around(f'"x":{[0] * 10_000}'), "too many values"),
        (TRITON, around(f'"x":"{"a" * 2**20}"'), "over 1 MiB"),
        (TRITON, one_input("BYTES", [300_000], json.dumps([""] * 300_000)), "send it as binary"),
        (TRITON, one_input("BYTES", [1], f"[{'[],' * 1_500_000}[]]"), "too much that is not"),
        (OTHER, around('"parameters":{"a":0.5}'), 'parameters["a"] is a number that this server'),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_body_with_no_one_meaning_is_refused(dialect, body, why):
    assert why in refusal(body, dialect)


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (TRITON, b"\xef\xbb\xbf" + around("")),
        (TRITON, around('"model_name":"another","x":{"id":"a"}')),
        (TRITON, around('"id":"","outputs":[],"parameters":{"binary_data_output":true}')),
        (OTHER, around('"id":null,"outputs":null,"parameters":{"content_type":null}')),
    ],
)
def test_what_says_nothing_to_the_model_is_left_out(dialect, body):
    assert sent(body, dialect) == sent(around(""), dialect)


def test_tritons_own_parameters_take_the_types_of_grpc():
    request = read(around('"parameters":{"priority":2,"timeout":3,"sequence_id":4}')).request
    parameters = request.envelope.parsed.parameters
    assert parameters["priority"].uint64_param == 2 and parameters["timeout"].int64_param == 3
    assert parameters["sequence_id"].int64_param == 4 and request.bypass is Reason.SEQUENCE


def test_the_encoding_of_outputs_is_not_in_the_key():
    def with_output(parameters):
        return key(read(around(f'"outputs":[{{"name":"y","parameters":{parameters}}}]')).request)

    assert with_output('{"binary_data":true,"classification":0}') == with_output("{}")
    assert with_output('{"classification":1}') != with_output("{}")


@pytest.mark.parametrize(
    ("tensor", "tail", "why"),
    [
        ({"parameters": {"binary_data_size": 4}}, b"abcde", "add up to 4, but 5 bytes follow"),
        ({"parameters": {"binary_data_size": 4}}, b"abc", "add up to 4, but 3 bytes follow"),
        ({"parameters": {"binary_data_size": 3}}, b"abc", "does not fit INT32 of shape [1]"),
        ({"parameters": {"binary_data_size": 4}, "data": [1]}, b"abcd", "has both"),
        ({"data": [1]}, b"a", "add up to 0"),
    ],
)
def test_binary_data_must_fit(tensor, tail, why):
    text = json.dumps({"inputs": [{"name": "x", "datatype": "INT32", "shape": [1]} | tensor]})
    assert why in refusal(text.encode() + tail, header_length=len(text))
    assert "beyond the body" in refusal(text.encode(), header_length=len(text) + 1)


def test_a_header_length_of_zero_makes_the_body_the_only_input():
    config = inference.ModelConfig(max_batch_size=4)
    config.input.add(name="x", data_type="TYPE_INT16", dims=[2, -1])
    request = sent(b"12345678", header_length=0, config=config)
    assert request.inputs[0].shape == [1, 2, 2] and request.raw_input_contents == [b"12345678"]
    assert "does not fit" in refusal(b"123456", header_length=0, config=config)
    assert "not known" in refusal(b"1234", header_length=0)
    config.input.add(name="y", data_type="TYPE_INT16", dims=[1])
    assert "exactly one input" in refusal(b"1234", header_length=0, config=config)


def test_an_array_seen_before_is_keyed_by_what_it_means_now():
    data = str([[200] * 150] * 2)
    for _ in ("first sight", "again"):
        for datatype in ("UINT8", "INT32", "FP32"):
            for reader in HASHES.values():
                for keyer in HASHES.values():
                    request = read(one_input(datatype, [300], data), hash_bytes=reader).request
                    made = key(request, hash_bytes=keyer)
                    assert made == key(read_request(request.message), hash_bytes=keyer)
        assert "out of range" in refusal(one_input("INT8", [300], data))
        assert "needs 301" in refusal(one_input("UINT8", [301], data))
        assert "neither flat" in refusal(one_input("UINT8", [300], data), OTHER)


def test_an_array_seen_before_is_not_parsed_for_its_key():
    hashed = []

    def watched(data):
        hashed.append(bytes(data))
        return XXH3(data)

    body, raw = one_input("UINT8", [300], [7] * 300), b"\7" * 300
    keys = {key(read(body, hash_bytes=watched).request, hash_bytes=watched) for _ in range(3)}
    assert len(keys) == 1 and hashed.count(raw) == 1
    assert read(body, hash_bytes=watched).request.tensors == [raw]


def test_threads_do_not_share_a_parser():
    def check(value):
        request = read(one_input("UINT8", [LONG], [value] * LONG), hash_bytes=None).request
        return request.tensors == [bytes([value]) * LONG]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(16)))
