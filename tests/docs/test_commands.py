"""The manual's `infercache` and grpcurl commands run, block by block, against real servers."""

import asyncio
import os
import re
import shlex
from pathlib import Path

import click
import pytest
import yaml

from infercache.cli.main import main
from infercache.config.loader import load_settings
from infercache.demo.server import ModelServer
from loadtest.testbed.install import install, run
from loadtest.testbed.process import GatewayProcess, free_address
from tests.docs.manual import JOBS, PAGES, ROOT, SHELL, blocks, commands_in, prose, uses_of
from tests.docs.stage import MODEL
from tests.stores.patience import PATIENT_WITH_REDIS
from tests.support.harness import AsyncClient, Harness, request_for

ADMIN = ROOT / "docs" / "admin.md"
STAGED = [page for page in PAGES if not any(page.name in job for job in (*JOBS, ["replay.md"]))]
"""The other pages are followed before real servers, in test_jobs.py and tests/offline."""
RECIPES = [block for block in blocks("sh", pages=[ADMIN]) if uses_of("grpcurl", block)]
NOT_RUN = {
    "make": "it runs this suite; .ci/run calls its targets",
    "pip": "tests/test_packaging.py installs the project, outside the checkout",
    "python": "the load tests and fuzzers take minutes; their own tests run a slice",
    "docker": "it needs a container engine; tests/deploy runs the containers' commands",
    "kubectl": "it needs a cluster; tests/deploy builds what it would apply",
    "helm": "it needs a cluster; tests/deploy installs the chart on a kube-apiserver",
    "ghz": "it is not installed; its requests are replayed with grpcurl",
    "export": "it only sets variables",
}
"""An `infercache` command that one of these carries is still run."""
PRINTS = {
    "check": rf"{MODEL} +default +1 +cached",
    "stats": r"embed +cached +0 +0",
    "advise": r"No lookups have been seen yet",
    "purge": r": purged embed",
    "explain": r": miss: ",
    "pin": r": pinned \w+ \(embed, ",
    "pins": r": 1 pinned, taking",
    "unpin": r": unpinned \w+",
    "warm": r"1 read: 1 computed",
    "resize": r": resized from 256MiB to 1GiB",
    "prefixes pin": r": pinned \w+ \(chat, 16 bytes\)",
    "prefixes list": r"chat +\w+ +\w+ +16 bytes|No prefix is kept",
}


def operated_on(page, stage):
    """The rules and routes of the page's first example that has rules, and a rule for the rest."""
    examples = (yaml.safe_load(block.text) for block in blocks("yaml", pages=[page]))
    first = next((each for each in examples if "models" in each), {})
    settings = {"models": [*first.get("models", []), {"match": "*"}]}
    if "routes" in first:
        upstream = {"addresses": [stage.upstreams[1].address], "urls": [stage.http_server.url]}
        settings |= {"routes": first["routes"], "upstreams": {"default": upstream}}
        settings["rest_listen"] = free_address()
    return settings


def without_admin(flags):
    """Every `--admin` is called, and the manual's are not here."""
    pairs = zip(["", *flags], flags, strict=False)
    return [flag for last, flag in pairs if "--admin" not in (last, flag.partition("=")[0])]


def settings_of(name, flags):
    with main.commands[name].make_context(name, list(flags)) as context:
        context.params.pop("strict", None)  # the one flag that is no setting
        return load_settings(context.params, {})


async def serve(stage, flags):
    settings = settings_of("serve", flags)
    uses_redis = settings.caches.redis
    first, second = ("bypass", "bypass") if settings.shadow else ("miss", "hit")
    gateway = GatewayProcess(*flags, env=PATIENT_WITH_REDIS if uses_redis else None)
    try:
        await asyncio.to_thread(gateway.start)
        async with AsyncClient(gateway.address) as client:
            request = request_for(model=MODEL)
            assert (await client.infer(request)).status == first
            if uses_redis:
                await written_to(stage.redis, gateway)
            assert (await client.infer(request)).status == second
        assert await asyncio.to_thread(gateway.stop) == 0, gateway.log
    finally:
        await asyncio.to_thread(gateway.close)


async def written_to(redis, gateway):
    """Redis alone has no memory tier before it, and is written after the reply."""
    entries = "infercache:e:" + "[0-9a-f]" * 48
    with redis.client() as client:
        await asyncio.to_thread(gateway.wait_for, lambda: client.keys(entries), "the entry")


def blocks_using(program):
    return [block for block in blocks(*SHELL, pages=STAGED) if uses_of(program, block)]


@pytest.mark.parametrize("block", blocks_using("infercache"), ids=str)
async def test_infercache_commands_run(block, stage):
    async with Harness(stage.upstreams[1], **operated_on(block.page, stage)) as operated:
        for arguments in uses_of("infercache", block):
            name, *flags = map(stage.substitute, arguments)
            if name in ("serve", "check"):
                flags += [f"--{key.replace('_', '-')}={at}" for key, at in stage.listens.items()]
                stage.assert_stays_here(settings_of(name, flags))
            else:
                flags = [*without_admin(flags), "--admin", operated.gateway.admin_address]
            if name == "serve":
                await serve(stage, flags)
            else:
                expected = PRINTS.get(name) or PRINTS[f"{name} {flags[0]}"]
                assert re.search(expected, await stage.run(name, *flags)), arguments


def test_every_other_program_is_listed_with_its_reason():
    programs = {
        Path(words[0]).name
        for block in blocks(*SHELL, pages=[*STAGED, ROOT / "docs" / "replay.md"])
        if block not in RECIPES
        for words in commands_in(block.text)
    }
    assert programs - {"infercache", "curl"} <= set(NOT_RUN)


def test_commands_named_in_prose_exist():
    spans = [span for page in PAGES for span in re.findall(r"`infercache ([^`]+)`", prose(page))]
    assert spans
    for name, *rest in map(shlex.split, spans):
        command, rest = (main, [name]) if name[0] == "-" else (main.commands[name], rest)
        if isinstance(command, click.Group) and command is not main and rest:
            command = command.commands[rest[0]]
        flags = {flag for p in command.get_params(click.Context(command)) for flag in p.opts}
        assert {word.partition("=")[0] for word in rest if word.startswith("--")} <= flags


@pytest.mark.parametrize("block", blocks_using("curl"), ids=str)
async def test_a_curl_call_to_the_demo_misses_and_then_hits(block):
    (arguments,) = uses_of("curl", block)
    server = ModelServer()
    await server.start()
    try:
        async with Harness(server, rest_listen=(ours := free_address())):
            words = [word.replace("127.0.0.1:8100", ours) for word in arguments]
            assert all(ours in word for word in words if "://" in word) and words != arguments
            for status in ("miss", "hit"):
                printed = await asyncio.to_thread(run, "curl", "--noproxy", "*", *words)
                assert f"infercache-status: {status}" in printed and '"outputs"' in printed
    finally:
        await server.stop()


async def test_the_grpcurl_recipes_print_what_they_show(tmp_path):
    recipes = list(zip(RECIPES, blocks("text", pages=[ADMIN]), strict=True))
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
