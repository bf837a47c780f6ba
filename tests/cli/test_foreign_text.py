"""Text from a server or a caller cannot send the terminal a code, or forge a line of output."""

import json
from pathlib import Path

import grpc
import pytest
import structlog
import yaml
from google.protobuf.json_format import MessageToDict

import infercache.cli
from infercache.cli.output import ProgressBars, print_yaml
from infercache.telemetry.logs import configure_logging, log
from infercache.transport.methods import MODEL_INFER, inference_method
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

NAME = "m\x1b]0;title\x07\x9b2J\r\nforged\u2028\u202e[/red][link=x]:cat:é"
SHOWN = r"m\x1b]0;title\x07\x9b2J\r\nforged\u2028\u202e[/red][link=x]:cat:é"


def assert_harmless(printed):
    lines = printed.split("\n")
    assert all(line.isprintable() and not line.startswith("forged") for line in lines), lines


@pytest.fixture
async def upstream():
    async with ScriptedUpstream([NAME]) as server:
        yield server


@pytest.fixture
def request_file(tmp_path):
    request = request_for(model=NAME)
    request.inputs[0].name = NAME
    request.parameters[NAME].string_param = NAME
    (path := tmp_path / "request.json").write_text(json.dumps(MessageToDict(request)))
    return path


async def refuse(context):
    await context.abort(grpc.StatusCode.INTERNAL, NAME)


async def test_a_models_name_in_every_command(cli, upstream, request_file):
    async with Harness(upstream) as harness:
        for _ in range(3):
            await harness.infer(request_for(model=NAME))
        for words, status in [
            (["stats"], 0),
            (["advise"], 0),
            (["explain", request_file], 0),
            (["pin", request_file], 0),
            (["pins"], 0),
            (["purge", NAME, "--request", request_file], 0),
            (["purge", "--all", "--erase"], 0),
            (["purge", NAME + "?"], 1),
        ]:
            result = await cli(*words, "--admin", harness.gateway.admin_address, color=True)
            assert (result.exit_code, SHOWN in result.output) == (status, True), result.output
            assert_harmless(result.output)
        result = await cli("stats", "--json", "--admin", harness.gateway.admin_address, color=True)
        assert_harmless(result.output)
        (figures,) = json.loads(result.stdout).values()
        assert NAME in [model["name"] for model in figures["models"]]
    result = await cli("check", "--upstream", upstream.address, "--model", "*", color=True)
    assert SHOWN in result.output
    assert_harmless(result.output)


@pytest.mark.parametrize("command", ["warm", "pin"])
async def test_a_servers_error(cli, upstream, request_file, command):
    upstream.handlers[MODEL_INFER] = refuse
    async with Harness(upstream) as harness:
        admin = harness.gateway.admin_address
        result = await cli(command, request_file, "--admin", admin, color=True)
    assert (result.exit_code, SHOWN in result.output) == (1, True), result.output
    assert_harmless(result.output)


async def test_a_servers_error_in_a_refusal_to_start(cli, upstream):
    upstream.handlers[inference_method("ServerMetadata")] = refuse
    result = await cli("check", "--upstream", upstream.address, color=True)
    assert (result.exit_code, "forged" in result.output) == (2, True), result.output
    assert_harmless(result.output)


@pytest.mark.parametrize("name", [NAME, "a\nforged"])
def test_advised_settings_keep_the_exact_name(capsys, name):
    print_yaml(settings := {"models": [{"match": name}]})
    printed = capsys.readouterr().out
    assert (yaml.safe_load(printed), len(printed.splitlines())) == (settings, 2)
    assert_harmless(printed)


def test_a_progress_bars_label():
    bars = ProgressBars()
    bars.add_bar(NAME)
    bars.console.width = 200
    with bars.console.capture() as drawn:
        bars.console.print(bars.get_renderable())
    assert SHOWN in drawn.get()


@pytest.mark.parametrize("log_format", ["console", "json"])
def test_logs(capsys, log_format):
    before = structlog.get_config()
    configure_logging("info", log_format)
    try:
        log.warning("model bypassed", model=NAME, models=[NAME], exc_info=ValueError(NAME))
    finally:
        structlog.configure(**before)
    printed = capsys.readouterr().err
    assert printed.count("forged") == 3
    assert_harmless(printed)


def test_only_one_module_prints():
    ways = ("click.echo", "click.secho", "print(", "import rich", "from rich", "sys.stdout")
    sources = Path(infercache.cli.__file__).parent.glob("*.py")
    lines = {path.name: path.read_text().replace("_print(", "") for path in sources}
    assert [name for name, text in lines.items() if any(way in text for way in ways)] == [
        "output.py"
    ]
