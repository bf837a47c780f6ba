"""Prefix and secret files read the same however an editor or a shell saved them."""

import pytest

from infercache.config.prefixes import Prompt, read_prefix
from infercache.config.secrets import read_secret
from infercache.errors import ConfigError

PROMPT = "You serve a café.\n\nBe brief."
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16"]


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_prefix_is_the_same_text_on_every_system(tmp_path, encoding, line_end):
    content = f"{PROMPT}\n".replace("\n", line_end).encode(encoding)
    assert read_prefix(saved(tmp_path, "p.txt", content)) == Prompt.prefix(PROMPT)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_token_ids_and_secrets_take_the_same_encodings(tmp_path, encoding):
    tokens = saved(tmp_path, "p.json", "[1,\r\n 15043.0]\r\n".encode(encoding))
    assert read_prefix(tokens) == Prompt.prefix([1, 15043])
    secret = saved(tmp_path, "token", "swordfish\r\n".encode(encoding))
    assert read_secret(secret, "admin_token_file") == "swordfish"


def test_utf16_without_its_mark_is_not_taken_for_utf8(tmp_path):
    file = saved(tmp_path, "p.txt", "swordfish".encode("utf-16-le"))
    with pytest.raises(ValueError, match=r"p\.txt:1: .* save it as plain UTF-8"):
        read_prefix(file)
    with pytest.raises(ConfigError, match=r"^admin_token_file: .*p\.txt:1: .* plain UTF-8"):
        read_secret(file, "admin_token_file")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("// ids\n[1]", r"p\.json:1: is not valid JSON; Expecting value"),
        ("[1,\n2,]", r"p\.json:2: is not valid JSON; .*column"),
        ("[1,\n2.5]", r"p\.json: \[1\]: must be a whole number"),
        ('[1,\n"swordfish"]', r"p\.json: \[1\]: must be a whole number"),
        ("[1,\nNaN]", r"p\.json: \[1\]: must be a whole number"),
        ("[true]", r"p\.json: \[0\]: must be a whole number"),
        ('{"input_ids": [1]}', r"p\.json: is not a list"),
    ],
)
def test_a_mistake_among_token_ids_is_named_by_its_place(tmp_path, text, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        read_prefix(saved(tmp_path, "p.json", text.encode()))
    assert "swordfish" not in str(caught.value)
