"""`infercache prefixes`, against a running gateway."""

import pytest

from infercache.config.prefixes import Prompt
from tests.prefixes.prompts import engine, gateway, refreshed, send, settle, system
from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream

A, B = map(system, "AB")
A_ID, B_ID = (Prompt.prefix(text).id for text in (A, B))


def commands_for(cli, harness):
    async def run(*words, status=0):
        result = await cli("prefixes", *words, "--admin", harness.gateway.admin_address)
        assert result.exit_code == status, result.output
        assert "swordfish" not in result.output
        return result.output

    return run


@pytest.mark.parametrize("named_by", ["--text", "--file", "--id"])
async def test_pin_list_and_unpin(cli, tmp_path, named_by):
    (file := tmp_path / "b.txt").write_text(B + "\n")
    name = {"--text": B, "--file": file, "--id": B_ID}[named_by]
    async with engine() as upstream, gateway(upstream, keep=[A], max=2) as harness:
        run = commands_for(cli, harness)
        assert f"pinned {B_ID} (m, {len(B)} bytes)" in await run("pin", "m", "--file", file)
        await settle(harness)
        assert refreshed(upstream) == [A, B]
        await send(harness, B + "1", B + "2")
        assert [line.split()[1:] for line in (await run("list")).splitlines()[1:3]] == [
            ["m", A_ID, "config", str(len(A)), "bytes", "0", "1", "-"],
            ["m", B_ID, "admin", str(len(B)), "bytes", "2", "1", "-"],
        ]
        assert "max is 2" in await run("pin", "m", "--text", system("C"), status=1)
        assert f"unpinned {B_ID}" in await run("unpin", "m", named_by, name)
        assert "no gateway kept it" in await run("unpin", "m", named_by, name, status=1)


async def test_token_ids_are_pinned_from_json_where_the_input_takes_them(cli, tmp_path):
    (file := tmp_path / "ids.json").write_text("[1, 2, 3]")
    async with ScriptedUpstream() as upstream, gateway(upstream) as harness:
        pinned = await commands_for(cli, harness)("pin", "m", "--file", file)
        assert f"{Prompt.prefix([1, 2, 3]).id} (m, 3 tokens)" in pinned
    async with engine() as upstream, gateway(upstream) as harness:
        assert "give text" in await commands_for(cli, harness)("pin", "m", "--file", file, status=1)


async def test_mistakes_are_named(cli, tmp_path):
    async with engine() as upstream:
        async with gateway(upstream, keep=[A]) as harness:
            run = commands_for(cli, harness)
            assert "configuration file" in await run("unpin", "m", "--text", A, status=1)
            assert "no model is named" in await run("pin", "n", "--text", A, status=1)
            assert "either --text or --file" in await run("pin", "m", status=2)
            assert "give one of" in await run("unpin", "m", "--text", A, "--id", A_ID, status=2)
            assert "from 1 to" in await run("pin", "m", "--text", "", status=2)
            assert "cannot read" in await run("pin", "m", "--file", tmp_path / "no", status=2)
        async with Harness(upstream) as harness:
            run = commands_for(cli, harness)
            assert "has no `prefixes`" in await run("pin", "m", "--text", A, status=1)
            assert "No prefix is kept" in await run("list")
