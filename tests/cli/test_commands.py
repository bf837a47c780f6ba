"""`serve` and `check`: exit statuses, messages and signals."""

import asyncio
import json
import re
import signal
import socket
from importlib.metadata import version

import pytest

from infercache.cli.reload import Reloader
from infercache.demo.server import ModelServer
from infercache.errors import ConfigError
from infercache_compiled import mode
from loadtest.testbed.process import GatewayProcess, free_address, run_infercache
from tests.support.harness import Harness
from tests.support.scripted import ScriptedUpstream


@pytest.fixture
async def upstream():
    server = ModelServer()
    await server.start()
    yield server.address
    await server.stop()


def assert_one_message(done, *words):
    assert done.exit_code == 2, done.output
    (message,) = [line for line in done.output.splitlines() if not line.startswith("{")]
    assert all(word in message for word in words), message


async def test_version(cli):
    expected = f"infercache, version {version('infercache')}, {mode()}\n"
    assert (await cli("--version")).stdout == expected


async def test_a_bad_setting_exits_2(cli):
    done = await cli("check", "--upstream", free_address(), "--ttl", "60")
    assert_one_message(done, "--ttl", "60s")


def test_a_file_that_cannot_be_looked_at_exits_2():
    with pytest.raises(ConfigError, match="--config: cannot read"):
        Reloader({"config": "a" * 300}, {})


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--admin-listen", "0.0.0.0:0"], {}, "needs a token"),
        ([], {"INFERCACHE_ADMIN_TOKEN_FILE": "absent"}, "admin_token_file: cannot read"),
    ],
)
async def test_check_refuses_the_admin_settings_that_serve_would(cli, upstream, flags, env, words):
    assert_one_message(await cli("check", "--upstream", upstream, *flags, env=env), words)


async def test_a_table_prints_under_an_ascii_locale(upstream, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    flags = "--upstream", upstream, "--model", "caf\u00e9"
    done = await asyncio.to_thread(run_infercache, "check", *flags)
    assert (done.returncode, "caf\u00e9 " in done.stdout) == (0, True), done.stdout


async def test_check_takes_localhost_for_loopback(cli, upstream):
    done = await cli("check", "--upstream", upstream, "--admin-listen", "localhost:0")
    assert done.exit_code == 0, done.output


async def test_check_warns_of_a_rule_that_never_applies(cli, upstream):
    env = {"INFERCACHE_MODELS": "[{match: '*'}, {match: embed, cache: false}]"}
    done = await cli("check", "--upstream", upstream, env=env)
    assert (done.exit_code, "the rule for 'embed' never applies" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        ("{match: embde}", "no model is named 'embde'; did you mean embed?"),
        ("{match: embed, depends_on: [tokeniser]}", "no model is named 'tokeniser'"),
        ("{match: 'Emb*', cache: false}", "the glob 'Emb*' matches no model"),
        ("{match: '*'}, {match: embed}", "the rule for 'embed' never applies"),
        ("{match: embed}, {match: '*d'}", None),
    ],
)
async def test_strict_fails_on_what_check_warns_of(cli, rules, warning):
    async with ScriptedUpstream(["embed"]) as server:
        for flags, status in (((), 0), (("--strict",), 2 if warning else 0)):
            env = {"INFERCACHE_MODELS": f"[{rules}]"}
            done = await cli("check", "--upstream", server.address, *flags, env=env)
            assert done.exit_code == status, done.output
            assert f"Warning: {warning}" in done.stderr if warning else not done.stderr


async def test_strict_passes_a_glob_that_no_listing_can_refute(cli):
    async with ScriptedUpstream(["embed"], kind="kserve") as server:
        done = await cli("check", "--strict", "--upstream", server.address, "--model", "emb*")
    assert (done.exit_code, "Note: the glob 'emb*'" in done.stderr) == (0, True), done.output


def test_a_port_in_use_exits_2():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ports = {
            "--listen": "127.0.0.1:0",
            "--http-listen": "127.0.0.1:0",
            "--admin-listen": address,
        }
        done = run_infercache("serve", "--upstream", free_address(), *map("=".join, ports.items()))
    starting, *others = done.stdout.splitlines()
    (message,) = (line for line in others if "running interpreted" not in line)
    assert "starting" in starting
    assert done.returncode == 2
    assert f"admin_listen: cannot listen on {address}" in message


@pytest.mark.parametrize("setting", ["listen", "http_listen"])
async def test_a_port_in_use_names_its_setting(upstream, setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        harness = Harness(upstream, **{setting: f"127.0.0.1:{taken.getsockname()[1]}"})
        with pytest.raises(ConfigError, match=f"^{setting}: .* in use"):
            await harness.gateway.start()


async def test_check_says_what_is_cached_and_why_not(cli, upstream):
    cached = await cli("check", "--upstream", upstream, "--model", "emb*")
    assert cached.exit_code == 0, cached.stdout
    assert cached.stdout.splitlines()[1].split()[:4] == ["embed", "default", "1", "cached"]
    assert "No model would be cached" not in cached.stdout

    bypassed = await cli("check", "--upstream", upstream)
    assert bypassed.exit_code == 0, bypassed.stdout
    assert "bypassed  not-enabled" in bypassed.stdout
    assert "No model would be cached" in bypassed.stdout

    shadowed = await cli("check", "--upstream", upstream, "--shadow")
    assert "bypassed  shadow" in shadowed.stdout
    assert "No model would be cached" not in shadowed.stdout


@pytest.mark.parametrize(
    ("name", "rules", "says", "never"),
    [
        ("default", [{"match": "*", "cache": False}], "says `cache: false`", "add a rule|--model"),
        ("default", [{"match": "*", "cache": "shadow"}], "shadow", "No model would"),
        ("gpu", [], "a rule under `models`, with its `upstream`", "--model"),
    ],
)
async def test_check_gives_only_advice_that_would_work(
    cli, upstream, tmp_path, name, rules, says, never
):
    settings = {"upstreams": {name: {"addresses": [upstream]}}, "models": rules}
    (file := tmp_path / "infercache.yaml").write_text(json.dumps(settings))
    printed = (await cli("check", "--config", file)).stdout
    assert says in printed
    assert not re.search(never, printed)


async def test_the_help_names_every_kind_of_server(cli):
    printed = (await cli("--help")).stdout.partition("Options:")[0]
    assert all(word in printed for word in ("Triton", "REST", "embeddings", "chat", "HTTP"))


async def test_check_exits_2_when_the_upstream_is_down(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert_one_message(await cli("check", "--upstream", address), address)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_serve_outlives_sighup_and_stops_cleanly(upstream, number):
    def serve_and_signal():
        with GatewayProcess("--upstream", upstream, "--model", "*") as gateway:
            gateway.process.send_signal(signal.SIGHUP)
            gateway.wait_for(lambda: "nothing to reload" in gateway.log, "a warning")
            gateway.process.send_signal(number)
            return gateway.process.wait(30), gateway.log

    status, log = await asyncio.to_thread(serve_and_signal)
    assert status == 0, log
    assert all(line.startswith("{") for line in log.splitlines()), log
