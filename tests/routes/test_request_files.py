"""The files that people have reach the entries that clients use: bodies, arrays and batches."""

import json

import pytest

from tests.cli.conftest import cli, logs  # noqa: F401
from tests.routes.test_commands import as_curl
from tests.routes.test_embeddings import embedder  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def run(cli, rest, embedder):
    return lambda *words, **options: cli(*words, f"--admin={rest.gateway.admin_address}", **options)


def batch_line(text, **fields):
    line = {"custom_id": text, "method": "POST", "url": "/inference", "body": {"input": text}}
    return json.dumps(line | fields)


@pytest.mark.parametrize("command", ["warm", "pin"])
@pytest.mark.parametrize("body", [b'{\n  "input": "a"\n}\n', b'{"input": "a"}\r\n'])
async def test_a_file_of_one_body_is_sent_as_curl_sends_it(run, rest, tmp_path, command, body):
    (file := tmp_path / "body.json").write_bytes(body)
    assert (await run(command, file, "--route=m")).exit_code == 0
    assert (await as_curl(rest, body)).status == "hit"
    assert (await run("purge", "m", "--request", file)).exit_code == 0


async def test_json_lines_with_one_line_has_no_line_break_in_its_body(run, embedder, tmp_path):
    (file := tmp_path / "bodies.jsonl").write_text('{"input": "a"}\n')
    await run("warm", file, "--route=m")
    assert embedder.bodies == [b'{"input": "a"}']


async def test_a_batch_file_names_its_own_routes(run, rest, embedder):
    lines = [
        batch_line("a"),
        batch_line("b", url="https://api.example/embeddings"),
        batch_line("c")[:-1],
        batch_line("d", method="GET"),
        batch_line("e", body="text"),
        batch_line("f", url=None),
        batch_line("g", url="/elsewhere"),
    ]
    result = await run("warm", "-", "--concurrency=1", input="\n".join(lines))
    assert result.stdout == "7 read: 2 computed, 0 already cached, 5 failed\n"
    for words in (":3: is not valid", ":4: method", ":5: body", ":6: url", "no route matches"):
        assert words in result.stderr
    assert (await as_curl(rest, b'{"input": "a"}')).status == "hit"
    assert (await as_curl(rest, b'{"input":["b"]}', "/embeddings")).status == "hit"


async def test_route_stands_in_for_a_batchs_urls(run, embedder):
    lines = [batch_line(text, url="/v1/other") for text in "ab"]
    result = await run("warm", "-", "--route=m", input="\r\n".join(lines))
    assert (result.exit_code, sorted(embedder.asked)) == (0, ["a", "b"])
    result = await run("explain", "-", "--route=m", input="\n".join(lines))
    assert (result.exit_code, "holds 2 requests" in result.stderr) == (2, True)


async def test_every_command_takes_one_line_of_a_batch(run, rest):
    await as_curl(rest, b'{"input": "a"}')
    assert ": hit (" in (await run("explain", "-", input=batch_line("a"))).stdout
    assert (await run("purge", "m", "--request=-", input=batch_line("a"))).exit_code == 0
    assert ": miss" in (await run("explain", "-", input=batch_line("a"))).stdout
    assert (await run("pin", "-", input=batch_line("a"))).exit_code == 0
    assert (await as_curl(rest, b'{"input": "a"}')).status == "hit"


@pytest.mark.parametrize(
    ("text", "flags", "bodies", "said"),
    [
        ('[{"a": 1.0}, {"b":"]"}]', [], [b'{"a": 1.0}', b'{"b":"]"}'], "add --array body\n"),
        ('[\n {\n  "a b": "\\" é"\n }\n]\n', [], ['{"a b":"\\" é"}'.encode()], "--array body\n"),
        (
            '[{"a": 1}, {"b": 2}]\n',
            ["--array=body"],
            [b'[{"a": 1}, {"b": 2}]' + end for end in (b"\n", b"")],
            "",
        ),
        ("[[1], [2]]", [], [b"[[1], [2]]"], "add --array bodies\n"),
        ("[[1], [2]]", ["--array=bodies"], [b"[1]", b"[2]"], ""),
        (f"[{batch_line('a')}]", ["--array=bodies"], [b'{"input": "a"}'], ""),
    ],
)
async def test_an_array_is_bodies_or_a_body(run, embedder, text, flags, bodies, said):
    embedder.respond = lambda _: (200, {})
    result = await run("warm", "-", "--route=m", "--concurrency=1", *flags, input=text)
    assert (result.exit_code, embedder.bodies) == (0, bodies)
    assert said in result.stderr and ("--array" in result.stderr) == (not flags)


async def test_an_item_that_fails_is_named_by_its_line(run):
    text = json.dumps([{"input": "a"}, {"input": "bad"}], indent=1)
    result = await run("warm", "-", "--route=embed", input=text)
    assert (result.exit_code, "standard input:5: " in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("bodies", b'[\n {\n  "input": "a"\n },\n]', "is not valid JSON"),
        ("bodies.json", b'// exported\n[\n {\n  "input": "a"\n }\n]', ":1: is not valid JSON"),
        ("bodies.json", b'[\n {"input": "caf\xe9"}\n]', ":2: is not UTF-8"),
    ],
)
async def test_a_broken_array_is_not_sent_as_a_body(run, embedder, tmp_path, name, content, words):
    (file := tmp_path / name).write_bytes(content)
    result = await run("warm", file, "--route=m")
    assert (result.exit_code, words in result.stderr, embedder.bodies) == (2, True, [])
    await run("warm", file, "--route=m", "--array=body")
    assert embedder.bodies == [content]
