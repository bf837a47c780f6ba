"""Whether a KServe REST call goes to `urls` as it came, is translated, or is refused."""

import gzip

import pytest

from infercache.frontends.http.delivery import rest_notes
from tests.rest.clients import binary_for, body_for, message
from tests.support.scripted import ScriptedModel, ScriptedUpstream

ROWS = {"rows": True}
NORMALIZE = {"normalize": {"round": 2}}
CALLS = [
    "GET /v2",
    "GET /v2/health/live",
    "GET /v2/health/ready",
    "GET /v2/models/m",
    "GET /v2/models/m/versions/1/ready",
    "POST /v2/repository/index",
    "POST /v2/repository/models/m/load",
    "POST /v2/repository/models/m/unload",
]


def names_both_settings(text, upstream="default"):
    return all(f"upstreams.{upstream}.{key}" in text for key in ("urls", "translate_rest"))


@pytest.mark.parametrize(
    ("kind", "has_urls", "translate_rest", "rule", "expected"),
    [
        ("triton", False, False, {}, "translated"),
        ("triton", True, False, {}, "relayed"),
        ("triton", True, False, ROWS, "translated"),
        ("triton", True, False, NORMALIZE, "translated"),
        ("triton", True, False, ROWS | {"cache": False}, "relayed"),
        ("triton", True, True, {}, "translated"),
        ("mlserver", False, False, {}, "refused"),
        ("kserve", False, False, ROWS, "refused"),
        ("mlserver", True, False, {}, "relayed"),
        ("mlserver", True, False, ROWS, "relayed"),
        ("mlserver", False, True, {}, "translated"),
        ("kserve", True, True, {}, "translated"),
    ],
)
async def test_an_inference(
    start, upstream, server, kind, has_urls, translate_rest, rule, expected
):
    upstream.kind, upstream.models["m"] = kind, ScriptedModel(config={"max_batch_size": 8})
    rest = await start([server.url] * has_urls, translate_rest=translate_rest, rule=rule)
    answer = await rest.post()
    assert (answer.code, len(upstream.inferences), len(server.seen)) == {
        "translated": (200, 1, 0),
        "relayed": (200, 0, 1),
        "refused": (501, 0, 0),
    }[expected]
    notes = rest_notes(rest.gateway.models)
    assert len(notes) == (expected == "refused")
    if notes:
        assert names_both_settings(answer.error) and names_both_settings(notes[0])


async def test_only_the_model_whose_rule_needs_tensors_is_translated(start, upstream, server):
    rest = await start([server.url], models=[{"match": "new", **NORMALIZE}, {"match": "*"}])
    upstream.models["new"] = ScriptedModel()  # since the last poll
    paths = [f"/v2/models/{name}/infer" for name in ("new", "new", "m", "absent")]
    statuses = [(await rest.post(path=path)).status for path in paths]
    assert statuses == ["miss", "hit", "miss", "bypass"]
    assert [each.path for each in server.seen] == paths[2:]


async def test_a_refusal_names_the_models_own_upstream(start, upstream):
    async with ScriptedUpstream(["n"], kind="mlserver") as second:
        servers = {"default": upstream, "classic": second}
        rest = await start(upstreams={k: {"addresses": [v.address]} for k, v in servers.items()})
        answer = await rest.post(path="/v2/models/n/infer")
        assert (answer.code, names_both_settings(answer.error, "classic")) == (501, True)
        assert (await rest.post()).code == 200
        (note,) = rest_notes(rest.gateway.models)
        assert names_both_settings(note, "classic")


@pytest.mark.parametrize(("kind", "then"), [("triton", 200), ("mlserver", 501)])
async def test_nothing_is_decided_before_the_upstream_has_answered(start, upstream, kind, then):
    upstream.kind = kind
    await upstream.stop()
    rest = await start()
    assert (await rest.post()).code == 503
    await upstream.start()
    assert (await rest.post()).code == 503
    await rest.poll()
    assert (await rest.post()).code == then
    assert len(upstream.inferences) == (then == 200)


@pytest.mark.parametrize("form", ["JSON", "binary", "gzip", "broken gzip"])
async def test_an_inference_keeps_its_bytes_and_its_headers_case(start, server, form):
    body, headers = {
        "JSON": (b' {"inputs" : [{"data":[1.0e0, null]}]}\n', {}),
        "binary": binary_for(b"\xff\0"),
        "gzip": (gzip.compress(body_for()), {"Content-Encoding": "gzip"}),
        "broken gzip": (b"nonsense", {"Content-Encoding": "gzip"}),
    }[form]
    parent = f"00-{'a' * 32}-{'b' * 16}-01"
    headers |= {"X-TeNant": "Blue", "X-Request-ID": "7", "TraceParent": parent, "Accept": "a/b"}
    rest, line = await start([server.url]), "POST /v2/models/m/infer?a=%20 HTTP/1.1"
    for _ in range(2):
        answer = await rest.ask(message(body, *map(": ".join, headers.items()), start=line))
        assert (answer.body, answer.status) == (body, "bypass" if "broken" in form else "miss")
    hop = {"Host": "localhost", "Content-Length": str(len(body))}
    seen = [(each.path, each.body, each.spelt) for each in server.seen]
    assert seen == [(line.split()[1], body, headers | hop)] * 2


@pytest.mark.parametrize("translate_rest", [False, True])
async def test_with_urls_every_other_call_goes_there(start, server, translate_rest):
    rest = await start([server.url], translate_rest=translate_rest)
    for call in CALLS:
        assert (await rest.http(*call.split(), b"{ }")).body == b"{ }"
    assert [f"{each.method} {each.path}" for each in server.seen] == CALLS


@pytest.mark.parametrize("verb", ["load", "unload"])
async def test_a_load_needs_urls_or_leave_to_translate_even_on_triton(rest, upstream, verb):
    answer = await rest.post(b"{}", path=f"/v2/repository/models/m/{verb}")
    assert (answer.code, names_both_settings(answer.error)) == (501, True)
    assert not [call for call in upstream.calls if "RepositoryModel" in call.path]


@pytest.mark.parametrize("has_urls", [False, True])
async def test_offline_any_servers_recording_answers_rest(
    start, upstream, server, tmp_path, has_urls
):
    upstream.kind, urls = "mlserver", [server.url] * has_urls
    caches = {"disk": {"path": str(tmp_path)}}
    recording = await start(urls, caches=caches)
    recorded = await recording.infer()
    await recording.gateway.drain()
    replaying = await start(urls, caches=caches, offline=True)
    answer = await replaying.post()
    assert (answer.status, answer.output) == ("hit", recorded.output)
    assert (await replaying.http("GET", "/v2/models/m/ready")).code == 200
    assert not server.seen
