"""The manual's YAML and JSON load, its commands parse, and its grpcurl recipes run."""

import asyncio
import os
import re
import shlex
from pathlib import Path

import click
import pytest
import yaml
from google.protobuf import json_format

from infercache.cli.main import main
from infercache.config.loader import load_settings
from infercache.demo.server import ModelServer
from infercache_protos import inference
from tests.docs.manual import PAGES, ROOT, blocks, commands_in, prose, uses_of
from tests.support.harness import Harness
from tests.support.install import install, run


def each_use_of(program):
    uses = uses_of(program)
    assert uses
    return pytest.mark.parametrize("arguments", [u[1] for u in uses], ids=[u[0] for u in uses])


@pytest.mark.parametrize("block", blocks("yaml", "yml"), ids=str)
def test_yaml_loads(block, tmp_path):
    first, *_ = yaml.safe_load_all(block.text)
    if block.kind or "apiVersion" in first:
        return
    file = tmp_path / "infercache.yaml"
    file.write_text(block.text)
    flags = {} if "upstreams" in first else {"upstream": ["triton:8001"]}
    assert set(first) <= load_settings({"config": str(file), **flags}, {}).model_fields_set


def test_requests_in_json_parse():
    requests = [block.text for block in blocks("json") if "model_name" in block.text]
    assert requests
    for text in requests:
        assert json_format.Parse(text, inference.ModelInferRequest()).inputs


@each_use_of("infercache")
def test_infercache_commands_parse(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, *rest = arguments
    for word in rest:
        if re.fullmatch(r"[\w-]+\.\w+", word):
            Path(word).touch()
    with main.commands[name].make_context(name, rest) as context:
        if name in ("serve", "check") and not context.params["config"]:
            assert load_settings(context.params, {}).upstreams


def test_commands_named_in_prose_exist():
    spans = [span for page in PAGES for span in re.findall(r"`infercache ([^`]+)`", prose(page))]
    assert spans
    for name, *rest in map(shlex.split, spans):
        command = main.commands[name]
        flags = {flag for p in command.get_params(click.Context(command)) for flag in p.opts}
        assert {word.partition("=")[0] for word in rest if word.startswith("--")} <= flags


@each_use_of("grpcurl")
def test_grpcurl_commands_parse(arguments):
    # With -version, grpcurl reads all its flags and then stops without connecting.
    assert run(install("grpcurl"), "-version", *arguments).startswith("grpcurl")


async def test_the_grpcurl_recipes_print_what_they_show(tmp_path):
    page = [ROOT / "docs" / "grpcurl.md"]
    recipes = list(zip(blocks("sh", pages=page), blocks("text", pages=page), strict=True))
    assert recipes
    env = {"PATH": f"{Path(install('grpcurl')).parent}{os.pathsep}{os.environ['PATH']}"}
    server = ModelServer()
    await server.start()
    try:
        async with Harness(server) as harness:
            ours = {"8101": harness.gateway.address, "8103": harness.gateway.admin_address}
            for recipe, shown in recipes:
                script = re.sub(r"127\.0\.0\.1:(\d+)", lambda port: ours[port[1]], recipe.text)
                for program, *words in commands_in(script):
                    assert program == "cat" or set(words) & set(ours.values()), recipe
                printed = await asyncio.to_thread(run, "sh", "-ec", script, cwd=tmp_path, env=env)
                lines = iter(printed.splitlines())
                assert all(line in lines for line in shown.text.splitlines()), (recipe, printed)
    finally:
        await server.stop()
