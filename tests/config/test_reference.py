"""docs/configuration.md names every key, variable and flag, and its example loads."""

import re
from pathlib import Path

from infercache.cli.main import main
from infercache.cli.serve import serve
from infercache.config import environment, schema
from infercache.config.loader import SHORTHANDS, load_settings
from infercache.files.key_path import dotted

PAGE = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


def missing(names):
    return [name for name in names if not re.search(rf"`{re.escape(name)}[` ]", PAGE)]


def is_value(path):
    return not (schema.keys_at(path) or schema.keys_at((*path, "NAME")))


def test_every_key():
    paths = filter(is_value, schema.walk(["NAME"]))
    keys = [dotted(path).replace("[0]", "[]") for path in paths]
    assert {"models[].match", "upstreams.NAME.metadata"} <= set(keys)
    assert missing(keys) == []


def test_every_variable():
    names = [name for name, path in environment.variables([]).items() if is_value(path)]
    assert missing([*names, *(environment.variable_name((name,)) for name in SHORTHANDS)]) == []


def test_no_two_settings_share_a_variable():
    paths = [path for path in schema.walk(["default"]) if 0 not in path]
    assert len(environment.variables([])) == len(paths)


def test_headers_are_one_variable():
    environ = {"INFERCACHE_UPSTREAMS_DEFAULT_METADATA": "{x-key: a}"}
    upstream = load_settings({"upstream": ["triton:8001"]}, environ).upstreams["default"]
    assert upstream.metadata["x-key"].get_secret_value() == "a"
    assert "INFERCACHE_UPSTREAMS_DEFAULT_METADATA_DEFAULT" not in environment.variables([])


def test_every_admin_flag():
    page = (Path(__file__).parents[2] / "docs" / "admin.md").read_text()
    commands = [c for name, c in main.commands.items() if name not in ("serve", "check", "demo")]
    flags = {option.opts[0] for command in commands for option in command.params}
    assert [flag for flag in flags if flag.startswith("-") and flag not in page] == []


def test_every_flag():
    assert missing(flag for option in serve.params for flag in option.opts) == []


def test_the_example_loads(tmp_path):
    file = tmp_path / "example.yaml"
    file.write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert load_settings({"config": str(file)}, {}).models[0].match == "embed-sampler"
