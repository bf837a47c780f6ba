"""`pin`, `unpin`, `pins`, `warm` and `resize`, and the cache settings that stop start-up."""

import asyncio
import errno
import io
import json

import grpc
import pytest
from google.protobuf.json_format import MessageToDict

from infercache.cli import fleet, stats
from infercache.errors import ConfigError
from infercache.files.json_text import opened
from infercache.files.request_stream import read_requests
from infercache_protos import admin, inference
from loadtest.testbed.process import free_address
from loadtest.testbed.redis import Redis
from tests.stores.patience import TIMEOUTS
from tests.support.harness import Harness, request_for
from tests.support.rest_calls import ask
from tests.support.scripted import Gate, Step


@pytest.fixture
async def harness(scripted):
    async with Harness(scripted, models=[{"match": "m"}]) as running:
        yield running


@pytest.fixture
def run(cli, harness):
    return lambda *words, **options: cli(
        *words, f"--admin={harness.gateway.admin_address}", **options
    )


def record(data=b"x", **fields):
    return json.dumps(MessageToDict(request_for(data, **fields)))


async def test_pin_list_and_unpin(run, harness):
    pinned = await run("pin", "-", "-H", "x-tenant: blue", input=record())
    assert "kept in memory only: there is no disk or Redis tier" in pinned.stdout
    assert (await harness.infer(metadata=[("x-tenant", "blue")])).status == "hit"
    _, pin_id, model, _, *rest = (await run("pins")).stdout.splitlines()[1].split()
    assert (pin_id in pinned.stdout, model, rest) == (True, "m", ["memory", "held"])
    assert (await run("unpin", "-", input=record())).exit_code == 1
    assert (await run("unpin", "-", "-H", "X-Tenant:blue", input=record(id="7"))).exit_code == 0
    await run("pin", "-", "-H", "x-tenant: blue", input=record())
    assert f"unpinned {pin_id}" in (await run("unpin", "--id", pin_id)).stdout
    assert "0 pinned, taking 0B of 64MiB" in (await run("pins")).stdout


BODY = {"inputs": [{"name": "x", "datatype": "UINT8", "shape": [1, 2], "data": [[7, 8]]}]}


@pytest.mark.parametrize("version", ["", "1"])
@pytest.mark.parametrize("command", ["pin", "warm"])
async def test_a_rest_body_has_the_key_of_the_rest_call(cli, scripted, tmp_path, command, version):
    (file := tmp_path / "body.json").write_text(json.dumps(BODY, indent=1), "utf-16")
    async with Harness(scripted, rest_listen=(address := free_address())) as harness:
        flags = [file, "--model=m", f"--admin={harness.gateway.admin_address}"]
        flags += ["--model-version", version] if version else []
        assert ": miss" in (await cli("explain", *flags)).stdout
        assert (await cli(command, *flags)).exit_code == 0
        assert ": hit" in (await cli("explain", *flags)).stdout
        path = f"/v2/models/m{version and '/versions/1'}/infer"
        assert (await asyncio.to_thread(ask, address, "POST", path, BODY)).status == "hit"
        assert (await cli("unpin", *flags)).exit_code == (command == "warm")
    (call,) = scripted.inferences
    assert inference.ModelInferRequest.FromString(call.message).model_version == version


async def test_a_bad_rest_body_is_named_with_its_line_and_field(run):
    good = json.dumps(BODY)
    for_mlserver = json.dumps(BODY | {"outputs": None}).replace("7", "9")
    lines = [good[:-2], good.replace("7", "300"), record(), good, for_mlserver]
    warmed = await run("warm", "-", "--model", "m", input="\n".join(lines))
    assert "5 read: 3 computed, 0 already cached, 2 failed" in warmed.stdout
    for words in (":1: is not valid JSON", ":2: inputs[0].data"):
        assert words in warmed.stderr
    twofold = json.dumps(BODY | {"parameters": {"k": 0.5}}).replace("7", "300")
    assert "inputs[0].data" in (await run("explain", "-", "--model=m", input=twofold)).stderr
    assert "--model" in (await run("explain", "-", input=good)).stderr
    assert (await run("explain", "-", "--model-version=1", input=record())).exit_code == 2


async def test_resize(run):
    assert "from 256MiB to 1MiB" in (await run("resize", "1MiB")).stdout
    assert "from 1MiB to auto" in (await run("resize", "auto")).stdout


async def test_mistakes_are_named(run):
    for arguments, text, status, words in [
        (["unpin"], "", 2, "either a FILE"),
        (["pin", "-", "--header-file", "a:relative"], record(), 2, "absolute path"),
        (["pin", "-", "--header-file", "a:/absent"], record(), 1, "pin_secrets_dir"),
        (["pin", "-"], record(model="n"), 1, "not-enabled"),
        (["resize", "1G"], "", 2, "ambiguous"),
        (["resize", "1"], "", 1, "too small"),
        (["warm", "absent"], "", 2, "cannot read absent"),
        (["warm", "-"], "\n", 2, "is empty"),
        (["warm", "-"], "[]", 2, "holds no requests"),
    ]:
        result = await run(*arguments, input=text)
        assert (result.exit_code, words in result.stderr) == (status, True), result.output


async def test_warm_names_each_bad_line_and_goes_on(run, harness, scripted, tmp_path):
    lines = ['{"model_name": "m"', record(b"bad"), "", record(), record(model="n"), record()]
    (file := tmp_path / "warm.jsonl").write_text("\n".join(lines))
    scripted.script(Step(code=grpc.StatusCode.INVALID_ARGUMENT, details="no"))
    result = await run("warm", file, "--concurrency", 1)
    assert (result.exit_code, result.stdout) == (
        1,
        "5 read: 1 computed, 1 already cached, 3 failed\n",
    )
    problems = [(1, "Expecting ','"), (2, "INVALID_ARGUMENT: no"), (5, "not cached (not-enabled)")]
    for line, (number, words) in zip(result.stderr.splitlines()[:-1], problems, strict=True):
        assert line.startswith(f"{file}:{number}: ")
        assert words in line
    assert (await harness.infer()).status == "hit"


async def test_warm_bounds_its_concurrency(run, scripted):
    gates = [Gate() for _ in range(9)]
    scripted.script(*(Step(gate=gate) for gate in gates))
    text = "\n".join(record(b"%d" % number) for number in range(9))
    warming = asyncio.create_task(run("warm", "-", "--concurrency", 3, input=text))
    in_flight = []
    for ended, gate in enumerate(gates):
        await gates[min(ended + 2, 8)].reached()
        in_flight.append(len(scripted.inferences) - ended)
        gate.open()
    assert (await warming).stdout.startswith("9 read: 9 computed")
    assert in_flight == [3] * 7 + [2, 1]


async def test_a_gateway_with_two_addresses_is_warmed_once(run, harness, monkeypatch):
    monkeypatch.setattr(fleet, "resolve", lambda _: ["127.0.0.1", "::ffff:127.0.0.1"])
    assert (await run("warm", "-", input=record())).exit_code == 0
    assert harness.lookups() == 1


def read(text, encoding="utf-8"):
    return read_requests("f", io.BytesIO(text.encode(encoding, "surrogateescape")))


GOOD = {"model_name": "m", "id": '}]"\\'}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (json.dumps(GOOD, indent=1), [1]),
        (json.dumps([GOOD] * 2), [1, 1]),
        (json.dumps([GOOD] * 2, indent=1), [2, 6]),
        (f"\n{json.dumps(GOOD, indent=1)}" * 2, [2, 6]),
        (f"{json.dumps(GOOD)}\r\n\r\n" * 2, [1, 3]),
    ],
)
def test_each_layout_of_a_warm_file(text, lines, encoding):
    found = [(each.line, each.request.id) for each in read(text, encoding)]
    assert found == [(line, GOOD["id"]) for line in lines]


def test_bad_items_of_an_array_are_named_by_line():
    records = read(f'[\n7,\n{{\n"model": 1}},\n{{"id": "\udcff"}},\n{record()},\n')
    assert [next(records).problem[:4] for _ in range(4)] == ["f:2:", "f:3:", "f:5:", ""]
    with pytest.raises(ConfigError, match="f: the array is not closed"):
        next(records)


def test_an_array_takes_what_pythons_json_writes_and_a_stray_comma():
    contents = [{"fp32_contents": [float("nan")]}, {"uint64_contents": [2**64 - 1]}]
    items = [GOOD | {"inputs": [{"contents": each}]} for each in contents]
    bad, good = read(json.dumps(items, indent=1).removesuffix("]") + ",]")
    assert bad.problem.startswith("f:2: inputs[0].contents.fp32_contents[0]: must be a 32-bit")
    assert good.request.inputs[0].contents.uint64_contents == [2**64 - 1]


def test_a_comment_before_an_array_is_one_bad_record():
    records = read(f"// exported\n[{record()},\n{record()}]")
    assert [(each.line, bool(each.problem)) for each in records] == [
        (1, True),
        (2, False),
        (3, False),
    ]


def test_a_syntax_error_in_an_array_is_named_and_ends_the_reading():
    records = read(f'[\n{record()},\n{{\n"id" 1}},\n{record()}]')
    assert next(records).request.model_name == "m"
    assert next(records).problem == "f:4: is not valid JSON; Expecting ':' delimiter: column 6"
    with pytest.raises(ConfigError, match="f:3: the rest was not read"):
        next(records)


def test_only_a_failure_to_read_is_blamed_on_the_file(tmp_path):
    (file := tmp_path / "warm.jsonl").write_text(record())
    with pytest.raises(BrokenPipeError), opened(str(file)):
        raise BrokenPipeError  # as from printing to a closed pipe

    class Failing(io.BytesIO):
        def readinto(self, _buffer):
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(ConfigError, match="cannot read f: Input/output error"):
        next(read_requests("f", Failing()))


def test_stats_shows_no_capacity_for_a_tier_without_a_limit(capsys):
    stats._print_tables({"gateway": admin.StatsResponse(tiers=[{"name": "redis", "bytes": 9}])})
    assert capsys.readouterr().out.splitlines()[1].split()[3:5] == ["9B", "-"]


def test_stats_shows_a_failing_tier(capsys):
    tiers = [{"name": "local"}, {"name": "redis", "failing": True}]
    stats._print_tables({"gateway": admin.StatsResponse(tiers=tiers)})
    assert [row.split()[-1] for row in capsys.readouterr().out.splitlines()[1:3]] == [
        "ok",
        "failing",
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cache-config local,size=1MiB --response-cache-byte-size 1048576", "incompatible flags"),
        (
            "--cache-config local,size=1MiB --cache-config disk,path=unused",
            "multiple cache configurations",
        ),
        ("--cache-config local,size=100", "too small to be useful"),
        ("--response-cache-byte-size 0", "too small to be useful"),
        ("--cache-config disk,path=unused,size=100", "too small to be useful"),
        ("--cache-config local,size=900TiB", "larger than the memory"),
        ("--cache-config local,size=auto,min_size=900TiB", "larger than the memory"),
    ],
)
async def test_a_cache_that_cannot_work_exits_2(cli, flags, words):
    result = await cli("check", "--upstream", free_address(), *flags.split())
    assert (result.exit_code, words in result.stderr) == (2, True), result.output


async def test_a_gateway_that_lacks_its_store_is_not_called_unreachable(cli, scripted):
    with Redis() as redis:
        caches = {"redis": redis.settings | TIMEOUTS}
        async with Harness(scripted, caches=caches, tiers=["local", "redis"]) as harness:
            redis.kill()
            result = await cli("purge", "m", f"--admin={harness.gateway.admin_address}")
    assert (result.exit_code, "redis cannot be reached" in result.stderr) == (1, True)
    assert "cannot connect" not in result.stderr


async def test_warm_counts_a_batch_with_new_rows_as_computed(run, harness, scripted):
    scripted.weights, scripted.models["m"].config = b"", {"max_batch_size": 8}
    await harness.poll()
    harness.change_rule(rows=True)
    result = await run("warm", "-", "--concurrency", 1, input=record(b"a") + "\n" + record(b"ab"))
    assert harness.counted("partial") == 1
    assert result.stdout == "2 read: 2 computed, 0 already cached, 0 failed\n"
