"""Request files as editors save them, and as people get them wrong."""

import pytest

from infercache.errors import ConfigError
from infercache.files.request_file import read_request

TEXT = """{
  "model_name": "caf\u00e9",
  "parameters": {"k": {"int64_param": 3}},
  "inputs": [{"name": "x", "datatype": "UINT8",
              "shape": [1, 2]}],
  "rawInputContents": ["aGk="]
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_unicode_is_read(tmp_path, encoding, newline):
    (file := tmp_path / "r.json").write_text(TEXT, encoding, newline=newline)
    request = read_request(str(file))
    assert (request.model_name, request.raw_input_contents) == ("caf\u00e9", [b"hi"])
    assert (request.inputs[0].shape, request.parameters["k"].int64_param) == ([1, 2], 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"shape"', '"name": "y", "shape"', ':1: the key "name" is given twice'),
        (
            '"inputs"',
            '"modelName": "b", "inputs"',
            ": modelName: is also given as model_name",
        ),
        ('"shape"', '"shap"', ": inputs[0].shap: unknown field; did you mean shape?"),
        ('"shape"', '"data"', ": inputs[0].data: belongs to the REST form"),
        ("[1, 2]", "[1,\n2.5]", ": inputs[0].shape[1]: must be a whole number"),
        ("[1, 2]", "[[1, 2]]", "flatten the list"),
        ("[1, 2]", "2", ": inputs[0].shape: must be a list"),
        ('{"k": ', '{"k": {}, "k": ', ':1: the key "k" is given twice'),
        ("aGk=", "hi, there!!", ": rawInputContents[0]: must be base64"),
        ('{"int64_param": 3}', "3", ": parameters.k: must be one InferParameter"),
        ("[1, 2]", "[1, 2,]", ":5: is not valid JSON; "),
        ('"shape"', '// two\n"shape"', ":5: is not valid JSON; Expecting property name"),
        ('"x"', "'x'", ":4: is not valid JSON; Expecting value: column 23"),
        ("\n}", "\n}\n{}", ":8: is not valid JSON; Extra data"),
        ("\n}", "", ":7: is not valid JSON; Expecting ',' delimiter"),
        ("caf\u00e9", "", "names no model"),
        (TEXT, "[]", ": must be one ModelInferRequest"),
        (TEXT, " ", "is empty"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    (file := tmp_path / "r.json").write_text(TEXT.replace(old, new), "utf-8")
    with pytest.raises(ConfigError) as refusal:
        read_request(str(file))
    assert message in str(refusal.value)


def test_a_legacy_encoding_is_not_guessed(tmp_path):
    (file := tmp_path / "r.json").write_text(TEXT, "cp1252")
    with pytest.raises(ConfigError, match=":2: is not UTF-8"):
        read_request(str(file))
