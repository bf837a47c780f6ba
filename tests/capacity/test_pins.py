"""Pins: kept fresh, within a budget, over a restart, and without their credentials."""

import asyncio
import base64
import re

import grpc
import pytest
from google.protobuf.json_format import MessageToJson

from infercache.config.settings import PinSettings
from infercache.errors import ConfigError
from infercache_protos import admin
from loadtest.testbed.redis import Redis
from tests.capacity.calls import ask, cached, listing, pin, requests, send, tended
from tests.stores.patience import TIMEOUTS
from tests.support.harness import Harness, request_for
from tests.support.scripted import Gate, ScriptedModel, Step

pytestmark = pytest.mark.with_workers

SECRET = "Bearer hunter2"
RULE = {"ttl": "100s", "verify_every": "never"}


@pytest.fixture
async def harness(upstream):
    async with Harness(upstream, rule=RULE, caches={"local": {"size": "32KiB"}}) as running:
        yield running


def on_disk(tmp_path):
    return {"caches": {"disk": {"path": tmp_path / "cache"}}, "tiers": ["local", "disk"]}


@pytest.fixture(params=["disk", "redis"])
def stored(request, tmp_path):
    if request.param == "disk":
        yield on_disk(tmp_path)
    else:
        with Redis() as server:
            yield {"caches": {"redis": server.settings | TIMEOUTS}, "tiers": ["local", "redis"]}


async def test_a_pin_is_refreshed_instead_of_expiring(harness, upstream):
    await pin(harness)
    for calls in (1, 2, 2, 3):
        harness.clock.advance(40)
        assert await cached(harness, [request_for()]) == [True]
        await tended(harness)
        assert len(upstream.inferences) == calls


@pytest.mark.parametrize("cause", ["purge", "reload"])
async def test_a_pin_is_computed_again_and_never_served_old(harness, upstream, cause):
    await pin(harness)
    await harness.poll()
    upstream.weights, gate = b"w2:", upstream.hold()
    if cause == "purge":
        harness.purge()
    else:
        upstream.models["m"] = ScriptedModel()
        await harness.poll()
    await gate.reached()
    assert await cached(harness, [request_for()]) == [False]
    gate.open()
    await tended(harness)
    result = await harness.infer()
    assert (result.status, result.output) == ("hit", b"w2:x")


async def test_a_failing_pin_is_held_again_once_a_caller_has_filled_it(harness, upstream):
    await pin(harness)
    upstream.script(Step(code=grpc.StatusCode.UNAVAILABLE))
    harness.purge()
    await tended(harness)
    assert "UNAVAILABLE" in (await listing(harness)).pins[0].problem
    assert (await harness.infer()).status == "miss"
    harness.clock.advance(3)
    await tended(harness)
    assert ((await listing(harness)).pins[0].problem, len(upstream.inferences)) == ("", 3)


async def test_a_refresh_that_cannot_be_stored_is_reported_and_not_repeated(harness, upstream):
    await pin(harness)
    upstream.script(*[Step(reply=b"")] * 9)
    harness.clock.advance(80)
    for _ in range(3):
        await tended(harness)
    assert len(upstream.inferences) == 2
    assert "cannot be stored" in (await listing(harness)).pins[0].problem
    assert await cached(harness, [request_for()]) == [True]


@pytest.mark.parametrize("size", [3000, 40_000])
async def test_a_pin_over_the_budget_is_refused_with_the_figures(harness, size):
    await pin(harness, request_for(bytes(1000)))
    bystanders, before = requests("n", 4), await listing(harness)
    await send(harness, bystanders)
    refused = await pin(harness, request_for(bytes(size)))
    assert refused.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    needs, others, budget = map(int, re.findall(r"\d+", refused.details)[:3])
    assert (needs > 2 * size, others, budget) == (True, before.bytes, 8192)
    assert await listing(harness) == before
    assert all(await cached(harness, bystanders))


async def test_a_request_that_fails_is_not_pinned(harness, upstream):
    upstream.script(Step(code=grpc.StatusCode.UNAUTHENTICATED, details="who?"))
    refused = await pin(harness)
    assert refused.code == grpc.StatusCode.FAILED_PRECONDITION
    assert "the upstream answered UNAUTHENTICATED: who?" in refused.details
    assert "no model named" in (await pin(harness, request_for(model="absent"))).details
    assert not (await listing(harness)).pins


async def test_a_pin_that_is_removed_while_it_is_computed_says_so(harness, upstream):
    gate = upstream.hold()
    pinning = asyncio.create_task(pin(harness))
    await gate.reached()
    await ask(harness, "Unpin", admin.UnpinRequest(id=(await listing(harness)).pins[0].id))
    gate.open()
    assert (await pinning).code == grpc.StatusCode.ABORTED


async def test_pins_survive_a_restart_until_they_are_unpinned(upstream, stored):
    kept, dropped = requests("m", 2)
    async with Harness(upstream, rule=RULE, **stored) as harness:
        await pin(harness, kept)
        reply = admin.PinResponse.FromString((await pin(harness, dropped)).body)
        await ask(harness, "Unpin", admin.UnpinRequest(id=reply.pin.id))
        harness.purge()
    async with Harness(upstream, rule=RULE, **stored) as harness:
        await tended(harness)
        assert [each.kept_in for each in (await listing(harness)).pins] == stored["tiers"][1:]
        assert await cached(harness, [kept, dropped]) == [True, False]


async def test_a_pin_that_is_removed_while_it_is_saved_stays_removed(upstream, stored):
    async with Harness(upstream, rule=RULE, **stored) as harness:
        records, gate = harness.pin_records(), Gate()
        write, erase, erasing = records.write, records.erase, []

        async def overtaken_write(table, values):
            if table == "pins":
                await gate.pass_through()
                await asyncio.gather(*erasing)
            await write(table, values)

        def noted_erase(table, names):
            erasing.append(asyncio.create_task(erase(table, names)))
            return erasing[-1]

        records.write, records.erase = overtaken_write, noted_erase
        pinning = asyncio.create_task(pin(harness))
        await gate.reached()
        unpinning = asyncio.create_task(harness.unpin(*harness.pin_ids()))
        gate.open()
        await asyncio.gather(pinning, unpinning)
        assert (harness.pin_ids(), await records.read("pins")) == ([], {})


async def test_a_credential_is_in_no_stored_byte(upstream, tmp_path):
    (secret := tmp_path / "token").write_text(f"{SECRET}\n")
    settings = {"rule": RULE, "pin_secrets_dir": tmp_path, **on_disk(tmp_path)}
    metadata, (given, filed) = [("authorization", SECRET)], requests("m", 2)
    async with Harness(upstream, **settings) as harness:
        reply = admin.PinResponse.FromString((await pin(harness, given, metadata)).body)
        assert reply.keeping.startswith("kept in memory only: authorization")
        await pin(harness, filed, files={"authorization": str(secret)})
    written = b"".join(file.read_bytes() for file in (tmp_path / "cache").iterdir())
    assert str(secret).encode() in written
    assert b"hunter2" not in written
    assert base64.b64encode(SECRET.encode())[:16] not in written
    async with Harness(upstream, **settings) as harness:
        harness.purge()
        await tended(harness)
        results = await send(harness, [given, filed], metadata=metadata)
        assert [result.status for result in results] == ["miss", "hit"]


async def test_a_secret_file_must_be_a_fit_one_in_the_secrets_folder(upstream, tmp_path):
    (folder := tmp_path / "secrets").mkdir()
    (tmp_path / "other").write_text("hunter2")
    (folder / "link").symlink_to(tmp_path / "other")
    (folder / "loop").symlink_to(folder / "loop")
    (folder / "lines").write_text("hunter2\nhunter2")
    async with Harness(upstream, pin_secrets_dir=folder) as harness:
        for name, words in [
            ("../other", "pin_secrets_dir"),
            ("link", "pin_secrets_dir"),
            ("absent", "cannot read"),
            ("loop", "cannot read"),
            ("lines", "one line of ASCII"),
        ]:
            refused = await pin(harness, files={"authorization": str(folder / name)})
            assert words in refused.details
            assert "hunter2" not in refused.details
    assert not upstream.inferences


async def test_pins_follow_the_configuration(upstream, tmp_path):
    batch, files = requests("m", 3), [tmp_path / name for name in "abc"]
    for request, file in zip(batch, files, strict=True):
        file.write_text(MessageToJson(request))
    async with Harness(upstream, rule=RULE, pins=[{"request": files[0]}]) as harness:

        async def pinned_after_reload(*wanted):
            pins = tuple(PinSettings(request=file) for file in wanted)
            harness.gateway.reload(harness.settings.model_copy(update={"pins": pins}))
            harness.purge()
            await tended(harness)
            return await cached(harness, batch)

        await tended(harness)
        assert await cached(harness, batch) == [True, False, False]
        (configured,) = (await listing(harness)).pins
        refused = await ask(harness, "Unpin", admin.UnpinRequest(id=configured.id))
        assert "configuration file" in refused.details

        await pin(harness, batch[2])
        assert await pinned_after_reload(*files[1:]) == [False, True, True]
        assert [each.kept_in for each in (await listing(harness)).pins] == ["config"] * 2
        with pytest.raises(ConfigError, match=r"pins\[0\]: cannot read"):
            await pinned_after_reload(tmp_path / "absent")
        assert await pinned_after_reload() == [False, False, True]
