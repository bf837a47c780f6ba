"""`stats`, `purge` and `explain`: what they print, whom they reach, and how they fail."""

import json
import socket

import pytest
from google.protobuf.json_format import MessageToJson

from infercache.cli import fleet
from loadtest.testbed.install import run
from loadtest.testbed.process import free_address, free_port
from tests.support.harness import Harness, request_for


@pytest.fixture
async def harness(scripted):
    async with Harness(scripted, models=[{"match": "m"}, {"match": "n", "cache": "shadow"}]) as up:
        yield up


def at(harness):
    return f"--admin={harness.gateway.admin_address}"


def rows(result, first):
    return [line.split() for line in result.stdout.splitlines() if line.startswith(f"{first} ")]


async def test_stats(cli, harness, scripted):
    for model in "mmmmnn":
        await harness.infer(request_for(model=model))
    scripted.weights = b"w2:"
    await harness.infer(request_for(model="n"))
    harness.set_seconds_saved(90)
    result = await cli("stats", at(harness))
    assert result.exit_code == 0
    assert rows(result, "m")[0][:9] == ["m", "cached", "4", "3", "1", "0", "75.0%", "1.5m", "1"]
    live, shadow = rows(result, "n")
    assert live[:7] == ["n", "shadow", "3", "0", "0", "3", "-"]
    assert shadow[:4] + shadow[5:] == ["n", "3", "2", "66.7%", "1"]
    assert result.stderr == f"Reached 1 gateway: {harness.gateway.admin_address}\n"

    figures = json.loads((await cli("stats", "--json", at(harness))).stdout)
    model = figures[harness.gateway.admin_address]["models"][0]
    assert model["calls_by_status"] == {"hit": "3", "miss": "1"}


@pytest.mark.parametrize(("target", "purged"), [("m", "m"), ("--all", "m, n")])
async def test_purge(cli, harness, target, purged):
    await harness.infer()
    assert (await cli("purge", target, at(harness))).stdout.endswith(f"purged {purged}\n")
    assert (await harness.infer()).status == "miss"


async def test_mistakes_are_named_and_purge_nothing(cli, harness):
    await harness.infer()
    for arguments, status, words in [
        (["purge"], 2, "either a MODEL or --all"),
        (["purge", "m", "--all"], 2, "either a MODEL or --all"),
        (["purge", "mm"], 1, "did you mean m?"),
        (["purge", "m", "--admin", harness.gateway.http_address], 1, "cannot connect"),
        (["purge", "\udcff"], 2, "is not UTF-8"),
        (["unpin", "--id", "\udcff"], 2, "is not UTF-8"),
        (["unpin", "-", "--header-file", "a:/\udcff"], 2, "is not UTF-8"),
        (["prefixes", "unpin", "\udcff", "--id", "1"], 2, "is not UTF-8"),
        (["prefixes", "pin", "m", "--text", "secret\udcff"], 2, "valid Unicode"),
        (["prefixes", "pin", "mm", "--text", "a"], 1, "did you mean m?"),
        (["prefixes", "pin", "m", "--file", "absent"], 2, "--file: cannot read absent"),
        (["explain", "-", "-H", "x-mark-bin: a secret!"], 2, "x-mark-bin: must be base64"),
        (["unpin", "--id", "1", "--id", "2"], 2, "--id is given twice"),
        (["prefixes", "pin", "m", "--text", "a", "--text", "b"], 2, "--text is given twice"),
        (["prefixes", "unpin", "m", "--file", "a", "--file", "b"], 2, "--file is given twice"),
        (["stats", "--admin", "8103"], 2, "127.0.0.1:8103"),
        (["stats", "--timeout", "5"], 2, "5s"),
        (["stats", "--tls-key-file", "k"], 2, "go together"),
        (["stats", "--tls-ca-file", "absent"], 2, "--tls-ca-file: cannot read absent"),
        (["stats", "--token-file", "absent"], 2, "--token-file: cannot read absent"),
        (["explain", "-", "-H", "Bearer secret"], 2, "write KEY:VALUE"),
        (["explain", "absent"], 2, "cannot read absent"),
    ]:
        own = [] if "--admin" in arguments else [at(harness)]
        result = await cli(*arguments, *own)
        assert (result.exit_code, words in result.stderr) == (status, True), result.output
        assert "secret" not in result.output
    assert (await harness.infer()).status == "hit"


async def test_explain(cli, harness):
    await harness.infer(metadata=[("x-tenant", "blue:1")])
    harness.clock.advance(7)
    text = MessageToJson(request_for())
    hit = await cli("explain", "-", "-H", "X-Tenant: blue:1", at(harness), input=text)
    assert "hit (in local, 7s old)" in hit.stdout
    assert rows(hit, "metadata")[0][1] == "x-tenant"
    assert "blue" not in hit.stdout
    miss = await cli("explain", "-", at(harness), input=text)
    assert (miss.exit_code, ": miss: " in miss.stdout) == (0, True)


async def test_every_address_is_reached_and_a_failure_spares_the_rest(cli, scripted, monkeypatch):
    port = free_port()
    hosts = ["127.0.0.1", "127.0.0.2"]
    monkeypatch.setattr(fleet, "resolve", lambda _host: hosts)
    async with (
        Harness(scripted, admin_listen=f"127.0.0.1:{port}") as one,
        Harness(scripted, admin_listen=f"127.0.0.2:{port}") as two,
    ):
        for gateway in (one, one, two):
            await gateway.infer()
        result = await cli("stats", f"--admin=pods:{port}")
        assert (result.exit_code, rows(result, "m")[0][2:5]) == (0, ["3", "1", "2"])
        hosts.insert(0, "127.0.0.3")
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.3", port))
            result = await cli("purge", "m", f"--admin=pods:{port}")
        assert result.exit_code == 1
        assert f"Reached 2 gateways: 127.0.0.1:{port}, 127.0.0.2:{port}" in result.stderr
        assert f"127.0.0.3:{port}: cannot connect" in result.stderr
        assert [(await gateway.infer()).status for gateway in (one, two)] == ["miss", "miss"]


async def test_every_command_reaches_every_admin_flag(cli, scripted):
    rules = [{"match": "m", "prefixes": {"input": "x", "refreshes_per_second": 0}}]
    async with Harness(scripted, models=rules) as one, Harness(scripted, models=rules) as two:
        reached = f"Reached 2 gateways: {one.gateway.admin_address}, {two.gateway.admin_address}\n"

        async def on_both(command):
            flags, text = [at(one), at(two), at(one)], MessageToJson(request_for())
            result = await cli(*command.split(), *flags, input=text)
            assert (result.exit_code, result.stderr) == (0, reached), result.output

        for command, status in [("warm -", "hit"), ("purge m", "miss")]:
            await on_both(command)
            assert [(await gateway.infer()).status for gateway in (one, two)] == [status] * 2
        for command in ["stats", "explain -", "pin -", "pins", "unpin -", "resize 32MiB"]:
            await on_both(command)
        for command in ["pin m --text a", "list", "unpin m --text a"]:
            await on_both(f"prefixes {command}")


@pytest.mark.parametrize(("lost", "words"), [("v6", "cannot connect"), ("gone", "cannot resolve")])
async def test_one_admin_flag_that_fails_fails_the_command(cli, harness, monkeypatch, lost, words):
    def resolve(host):
        if host == "gone":
            raise socket.gaierror("no such name")
        return ["::1" if host == "v6" else host]

    monkeypatch.setattr(fleet, "resolve", resolve)
    await harness.infer()
    result = await cli("purge", "m", f"--admin={lost}:{free_port()}", at(harness))
    assert (result.exit_code, words in result.stderr) == (1, True), result.output
    assert (await harness.infer()).status == "miss"


@pytest.mark.parametrize("second", ["::1", "::ffff:127.0.0.1"], ids=["silent", "answering"])
async def test_a_dual_stack_name_is_one_gateway(cli, scripted, monkeypatch, second):
    monkeypatch.setattr(fleet, "resolve", lambda _host: [second, "127.0.0.1"])
    address = free_address()  # another process could be given an ephemeral port on ::1
    async with Harness(scripted, admin_listen=address):
        result = await cli("stats", "--admin", address.replace("127.0.0.1", "localhost"))
    assert (result.exit_code, result.stderr) == (0, f"Reached 1 gateway: {address}\n")


async def test_the_token_comes_from_a_flag_or_a_variable(cli, scripted, tmp_path):
    file = tmp_path / "token"
    file.write_text("right\r\n", encoding="utf-8-sig")
    wrong = {"INFERCACHE_ADMIN_TOKEN": "other"}
    async with Harness(scripted, admin_token_file=file) as harness:
        for flags, env, status, words in [
            ([], {}, 1, "token is missing"),
            ([], wrong, 1, "token is wrong"),
            (["--token-file", file], wrong, 0, "Reached 1"),
            ([], {"INFERCACHE_ADMIN_TOKEN": "right"}, 0, "Reached 1"),
            ([], {"INFERCACHE_ADMIN_TOKEN_FILE": str(file)}, 0, "Reached 1"),
        ]:
            result = await cli("stats", at(harness), *flags, env=env)
            assert (result.exit_code, words in result.stderr) == (status, True), result.output


async def test_mutual_tls(cli, scripted, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway"
    run(*make.split(), "-addext", "subjectAltName=DNS:gateway", "-out", cert, "-keyout", key)
    trust, name = ["--tls-ca-file", cert], ["--tls-server-name", "gateway"]
    identity = ["--tls-cert-file", cert, "--tls-key-file", key]
    tls = {"cert_file": cert, "key_file": key, "client_ca_file": cert}
    async with Harness(scripted, tls=tls) as harness:
        result = await cli("stats", at(harness), *trust, *name, *identity)
        assert result.exit_code == 0, result.output
        for flags in ([], trust + name, trust + identity):
            result = await cli("stats", at(harness), *flags)
            assert (result.exit_code, "--tls" in result.stderr) == (1, True), result.output
