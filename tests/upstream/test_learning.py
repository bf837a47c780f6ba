"""The catalog asks for little, and makes do with what a server gives."""

import asyncio

import grpc
import pytest
from aiohttp import web
from tritonclient.grpc import model_config_pb2

from infercache.transport.methods import inference_method
from infercache.upstream.facts import Served
from infercache_protos import inference
from loadtest.testbed.process import free_port, run_infercache
from tests.support.harness import FakeClock, Harness, request_for
from tests.support.internals import set_seconds, time_the_index_by
from tests.support.scripted import Gate, ScriptedModel, ScriptedUpstream

INDEX = inference_method("RepositoryIndex")
MODELMESH = ("ServerMetadata", "ModelReady")


@pytest.fixture
async def upstream():
    async with ScriptedUpstream() as server:
        yield server


def refuse(server, *methods, code=grpc.StatusCode.UNIMPLEMENTED):
    async def handler(context):
        await context.abort(code, "no")

    server.handlers |= {inference_method(method): handler for method in methods}


def index_after(server, wait):
    async def handler(context):
        await wait()
        models = [{"name": name, "version": "1", "state": "READY"} for name in server.models]
        await context.write(inference.RepositoryIndexResponse(models=models).SerializeToString())

    server.handlers[INDEX] = handler


async def statuses(harness, model="m"):
    return [(await harness.infer(request_for(model=model))).status for _ in range(2)]


async def check(address):
    done = await asyncio.to_thread(run_infercache, "check", "--upstream", address, "--model", "m")
    return done.returncode, done.stdout + (done.stderr or "")


async def test_a_costly_index_is_paced_while_statistics_show_changes_at_once(upstream, monkeypatch):
    async def half_a_second():
        clock.advance(0.5)

    time_the_index_by(monkeypatch, clock := FakeClock())
    index_after(upstream, half_a_second)
    upstreams = {"default": {"addresses": [upstream.address], "refresh_every": "1s"}}
    async with Harness(upstreams=upstreams) as harness:
        await harness.stop_background_work()
        await harness.infer()
        upstream.models |= {"m": ScriptedModel(versions=("1", "2")), "new": ScriptedModel()}
        await harness.poll()
        assert harness.known_models() == {"m", "new"}
        assert (await harness.infer()).reply.model_version == "2"
        del upstream.models["new"]
        await harness.poll()
        assert harness.known_models() == {"m"}
        for number in range(5):
            await harness.infer(request_for(model=f"invented-{number}"))
        assert len(upstream.calls_to(INDEX)) == 1
        for _ in range(50):
            await harness.poll()
        assert 2 <= len(upstream.calls_to(INDEX)) <= 3


async def test_a_model_in_use_is_described_in_every_poll():
    names = [f"m{number:02}" for number in range(60)]
    async with ScriptedUpstream(names) as upstream, Harness(upstream) as harness:
        assert await statuses(harness, "m59") == ["miss", "hit"]
        upstream.models["m59"].config = {"max_batch_size": 4}
        await harness.poll()
        assert await statuses(harness, "m59") == ["miss", "hit"]


async def test_it_is_ready_and_caches_while_the_index_has_yet_to_answer(upstream, monkeypatch):
    set_seconds(monkeypatch, "index wait", 0.01)
    index_after(upstream, (gate := Gate()).pass_through)
    async with Harness(upstream) as harness:
        await gate.reached()
        await harness.poll()
        assert harness.ready
        assert await statuses(harness) == ["miss", "hit"]
        assert gate.arrivals == 1


async def test_an_index_that_is_slower_than_a_poll_counts_when_it_comes(monkeypatch):
    set_seconds(monkeypatch, "index wait", 0.01)
    async with ScriptedUpstream(kind="kserve") as upstream:
        index_after(upstream, (gate := Gate()).pass_through)
        async with Harness(upstream) as harness:
            assert (harness.ready, harness.known_models()) == (True, set())
            gate.open()
            async with asyncio.timeout(20):
                while not harness.known_models():
                    await harness.poll()
            assert harness.report().cached


@pytest.mark.parametrize("method", ["ServerLive", "ModelStatistics"])
async def test_one_poll_that_times_out_makes_a_replica_unreachable(upstream, monkeypatch, method):
    async def hang(_context):
        await asyncio.Event().wait()

    async with Harness(upstream) as harness:
        set_seconds(monkeypatch, "poll's patience", 0.05)
        upstream.handlers[inference_method(method)] = hang
        await harness.poll()
        assert [replica.reachable for replica in harness.replicas()] == [False]


async def test_statistics_that_never_come_in_time_do_not_keep_it_from_caching(upstream):
    refuse(upstream, "ModelStatistics", code=grpc.StatusCode.DEADLINE_EXCEEDED)
    async with Harness(upstream) as harness:
        await harness.poll()
        assert [replica.reachable for replica in harness.replicas()] == [True]
        assert await statuses(harness) == ["miss", "hit"]


async def test_a_passing_refusal_takes_no_listed_model_away(upstream):
    async with Harness(upstream) as harness:
        await harness.infer()
        refuse(upstream, "ModelReady", "ModelMetadata", code=grpc.StatusCode.RESOURCE_EXHAUSTED)
        await harness.poll()
        assert (await harness.infer()).status == "hit"


@pytest.mark.parametrize("lacking", [MODELMESH, ("ModelReady",), ("ServerMetadata",)])
async def test_model_metadata_is_enough_to_cache(lacking):
    async with ScriptedUpstream(kind="kserve") as upstream:
        refuse(upstream, *lacking)
        async with Harness(upstream, models=[{"match": "m"}, {"match": "absent"}]) as harness:
            assert (harness.ready, harness.known_models()) == (True, {"m"})
            assert await statuses(harness) == ["miss", "hit"]
            del upstream.models["m"]
            await harness.poll()
            assert (await harness.infer()).code == grpc.StatusCode.NOT_FOUND


async def test_check_says_what_it_cannot_see():
    async with ScriptedUpstream(kind="kserve") as upstream:
        refuse(upstream, *MODELMESH)
        code, said = await check(upstream.address)
    assert (code, "cached" in said.split(), "credentials" in said) == (0, True, False)
    for method in ("RepositoryIndex", "ModelReady", "ModelConfig", "ModelStatistics"):
        assert f"has no {method}" in said


async def problem_with(address):
    with pytest.raises(Exception, match="cannot reach it") as refusal:
        await Harness(address).gateway.check()
    return str(refusal.value)


async def test_check_names_another_package_and_blames_credentials_only_for_a_denial(upstream):
    refuse(upstream, "ServerMetadata", "ModelMetadata", "ModelInfer")
    problem = await problem_with(upstream.address)
    assert "has no service inference.GRPCInferenceService" in problem
    assert "credentials" not in problem
    refuse(upstream, "ServerMetadata", code=grpc.StatusCode.UNAUTHENTICATED)
    assert "credentials" in await problem_with(upstream.address)


async def test_check_names_an_http_1_port():
    runner, port = web.AppRunner(web.Application()), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        problem = await problem_with(f"127.0.0.1:{port}")
    finally:
        await runner.cleanup()
    assert ("is it a gRPC port" in problem, "credentials" in problem) == (True, False)


@pytest.mark.parametrize("status", [b"404", b"415"])
async def test_check_names_an_http_2_port(status):
    async def answer_in_http(reader, writer):
        writer.write(b"\0\0\0\4\0\0\0\0\0")  # SETTINGS
        await reader.readexactly(24)
        while (head := await reader.readexactly(9))[3] != 1:
            await reader.readexactly(int.from_bytes(head[:3]))
        writer.write(b"\0\0\5\1\5" + head[5:] + b"\x08\x03" + status)  # HEADERS, and the end
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer_in_http, "127.0.0.1", port := free_port()):
        problem = await problem_with(f"127.0.0.1:{port}")
    assert ("plain HTTP, not gRPC" in problem, "credentials" in problem) == (True, False)


@pytest.mark.parametrize(("backend", "flushes"), [("custom", 0), ("python", 1)])
async def test_a_backend_that_counts_nothing_is_not_flushed_over_and_over(backend, flushes):
    """Of a backend that does count, the first zero after an answer is a reload."""

    async def poll_with_no_count():
        model.successes.clear()
        await harness.poll()

    async with ScriptedUpstream() as upstream:
        model = upstream.models["m"] = ScriptedModel(config={"backend": backend})
        async with Harness(upstream) as harness:
            for number in range(10):
                await harness.infer(request_for(b"%d" % number))
                await poll_with_no_count()
            assert harness.counts().rotations.total() == flushes
            assert (await harness.infer(request_for(b"3"))).status == "hit"
            await harness.infer(request_for(b"counted"))
            await harness.poll()
            await poll_with_no_count()
            assert harness.counts().rotations.total() == flushes + 1


def serve_file(server, filename):
    async def handler(context):
        config = model_config_pb2.ModelConfig(name="m", default_model_filename=filename)
        ours = inference.ModelConfig.FromString(config.SerializeToString())
        await context.write(inference.ModelConfigResponse(config=ours).SerializeToString())

    server.handlers[inference_method("ModelConfig")] = handler
    server.weights = filename.encode()


async def test_a_config_with_the_same_bytes_in_another_order_retires_answers(upstream):
    serve_file(upstream, "m-01-12.onnx")
    async with Harness(upstream) as harness:
        await harness.infer()
        await harness.poll()
        assert (await harness.infer()).status == "hit"
        serve_file(upstream, "m-12-01.onnx")
        await harness.poll()
        assert (await harness.infer()).output == b"m-12-01.onnxx"


async def test_so_it_does_across_a_restart(upstream, tmp_path):
    caches, seen = {"disk": {"path": str(tmp_path), "size": "64MiB"}}, []
    for filename in ("m-01-12.onnx", "m-01-12.onnx", "m-12-01.onnx"):
        serve_file(upstream, filename)
        async with Harness(upstream, caches=caches) as harness:
            seen.append(((await harness.infer()).output, harness.counts().rotations["reload"]))
    assert seen == [(b"m-01-12.onnxx", 0), (b"m-01-12.onnxx", 0), (b"m-12-01.onnxx", 1)]


async def test_and_replicas_with_such_configs_differ(upstream):
    async with ScriptedUpstream() as other:
        serve_file(upstream, "m-01-12.onnx")
        serve_file(other, "m-12-01.onnx")
        async with Harness(upstream, other) as harness:
            assert (await harness.infer()).reason == "replicas-differ"


def test_the_order_of_a_map_is_no_change_but_its_pairing_is():
    def exact(*pairs):
        """Two of Triton's undeclared maps, one of them nested, with entries in this order."""
        tags = [model_config_pb2.ModelConfig(metric_tags=dict([pair])) for pair in pairs]
        inputs = [model_config_pb2.ModelWarmup(inputs={k: {"dims": [len(v)]}}) for k, v in pairs]
        warmup = b"".join(each.SerializeToString() for each in inputs)
        wire = b"".join(each.SerializeToString() for each in tags)
        config = inference.ModelConfig.FromString(wire + b"\x82\x01%c" % len(warmup) + warmup)
        return Served.by_config(frozenset(), config).exact

    assert exact(("a", "x"), ("b", "yy")) == exact(("b", "yy"), ("a", "x"))
    assert exact(("a", "x"), ("b", "y")) != exact(("a", "y"), ("b", "x"))


CHAIN = [
    {"match": "outer", "depends_on": ["middle"]},
    {"match": "middle", "depends_on": ["inner", "outer"], "cache": False},
    {"match": "*"},
]


@pytest.mark.parametrize("change", ["purge", "version", "config", "return", "revision"])
async def test_what_retires_a_model_retires_those_that_depend_on_it(change):
    async with (
        ScriptedUpstream(["outer", "middle", "inner", "m"]) as upstream,
        Harness(upstream, models=CHAIN) as harness,
    ):
        for name in ("outer", "m"):
            assert await statuses(harness, name) == ["miss", "hit"]
        if change == "purge":
            harness.purge("inner")
        elif change == "version":
            upstream.models["inner"].versions = ("1", "2")
        elif change == "config":
            upstream.models["inner"].config = {"max_batch_size": 4}
        elif change == "return":
            del upstream.models["inner"]
            await harness.poll()
            upstream.models["inner"] = ScriptedModel()
        else:
            rules = [{"match": "inner", "revision": "next"}, *CHAIN]
            harness.gateway.reload(Harness(upstream, models=rules).settings)
        await harness.poll()
        assert await statuses(harness, "outer") == ["miss", "hit"]
        assert await statuses(harness, "m") == ["hit", "hit"]


def test_depends_on_takes_no_glob():
    with pytest.raises(ValueError, match="is a glob"):
        Harness("127.0.0.1:1", rule={"depends_on": ["token*"]})
