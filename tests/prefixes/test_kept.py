"""Which prefixes are kept: pins from the file, and those learned from traffic."""

import itertools

import pytest
import yaml

from infercache.config.loader import load_settings
from infercache.config.prefixes import Prefixes, Prompt
from infercache.errors import ConfigError
from infercache.upstream.prefixes.kept import KeptPrefixes
from tests.prefixes.prompts import system

_questions = itertools.cycle(map(chr, range(33, 127)))


def kept_with(keep_first=False, **settings):
    return KeptPrefixes(Prefixes(input="prompt", **settings), keep_first)


def use(kept, **uses):
    for name, times in uses.items():
        for _ in range(times):
            kept.note(Prompt.prefix(system(name) + next(_questions) * 9))


def texts(kept):
    return [prefix.prompt.data.decode() for prefix in kept.all]


@pytest.mark.parametrize(("keep_first", "names"), [(False, "PDC"), (True, "PAB")])
def test_free_slots_go_to_the_most_used_or_the_first(keep_first, names):
    kept = kept_with(keep_first, max=3, keep=[system("P")])
    use(kept, A=3, B=4, C=8, D=9, P=20)
    assert texts(kept) == [system(name) for name in names]


def test_nothing_is_learned_without_max_or_from_repeats_or_short_starts():
    kept = kept_with()
    use(kept, A=9)
    assert texts(kept) == []
    kept = kept_with(max=3)
    for n in range(9):
        kept.note(Prompt.prefix(system("A")))
        kept.note(Prompt.prefix(f"Hello, {n}" + system("B")))
    assert texts(kept) == []


def test_a_learned_prefix_ends_between_characters():
    kept = kept_with(max=1)
    for letter in "àéîõ":
        kept.note(Prompt.prefix(system("A") + letter))
    assert texts(kept) == [system("A")]


def test_a_learned_prefix_ends_between_tokens():
    kept = kept_with(max=1)
    for n in range(4):
        kept.note(Prompt.prefix([*range(20), n << 8]))
    assert [prefix.prompt for prefix in kept.all] == [Prompt.prefix(range(20))]


def test_a_pin_takes_a_learned_slot_and_outlasts_a_reload():
    kept = kept_with(max=2)
    use(kept, A=4, B=5)
    kept.pin(Prompt.prefix(system("B")))
    assert texts(kept) == [system("B"), system("A")]
    kept.configure(Prefixes(input="prompt", max=2, keep=[system("P")]), False)
    assert texts(kept) == [system("P"), system("B")]


def load(folder, **prefixes):
    rule = {"match": "m", "prefixes": {"input": "prompt", **prefixes}}
    (folder / "c.yaml").write_text(yaml.safe_dump({"models": [rule]}))
    return load_settings({"config": str(folder / "c.yaml"), "upstream": ["triton:8001"]}, {})


def test_pins_come_inline_or_from_files(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffswordfish é\n\r\n".encode())
    (tmp_path / "b.json").write_text("[7, 8]")
    files = [{"file": str(tmp_path / name)} for name in ("a.txt", "b.json")]
    settings = load(tmp_path, keep=["inline", [1, 2], *files])
    wanted = map(Prompt.prefix, ["inline", [1, 2], "swordfish é\n", [7, 8]])
    assert settings.models[0].prefixes.keep == tuple(wanted)
    assert "swordfish" not in repr(settings)


@pytest.mark.parametrize(
    ("prefixes", "problem"),
    [
        ({"keep": [system("A"), system("B")], "max": 1}, "keep lists 2 prefixes, but max is 1"),
        ({"keep": [{"swordfish": "unquoted"}]}, "give quoted text"),
        ({"keep": [["swordfish"]]}, "give quoted text"),
        ({"keep": ["swordfish\ud800"]}, "names no character"),
        ({"keep": [1, 2]}, "a list of their own"),
        ({"keep": [[1 << 31]]}, "fit 32 bits"),
        ({"keep": [""]}, "from 1 to"),
        ({"keep": [{"file": "absent.txt"}]}, "cannot read absent.txt"),
        ({"keep": [{"file": "words.json"}]}, "must hold a list of token ids"),
        ({"keep": [{"file": "latin.txt"}]}, "is not UTF-8"),
        ({"template": "words.json"}, "is not valid JSON"),
    ],
)
def test_a_mistake_is_named_but_no_prompt_is(tmp_path, monkeypatch, prefixes, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words.json").write_text("swordfish")
    (tmp_path / "latin.txt").write_bytes(b"swordfish \xe9")
    with pytest.raises(ConfigError, match=problem) as caught:
        load(tmp_path, **prefixes)
    assert "swordfish" not in str(caught.value)
