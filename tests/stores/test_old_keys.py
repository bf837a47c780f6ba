"""When the entries under a release's old keys are believed, and what looking for them costs."""

import pytest

from infercache.coherence.old_scheme import with_old_keys
from infercache.config.settings import Settings
from infercache.upstream.identity import KeyScheme
from infercache.upstream.record import CatalogRecord
from loadtest.testbed.redis import Redis
from tests.stores.golden import script
from tests.stores.golden.calls import Grpc
from tests.stores.golden.servers import UPSTREAMS, WEIGHTS
from tests.stores.patience import TIMEOUTS, patient_disk  # noqa: F401
from tests.stores.test_release_5d15cc2 import (  # noqa: F401
    assert_from_the_release,
    assert_not_cached,
    gateway_on,
    only_on,
    servers,
    store,
)
from tests.support.harness import Harness, request_for
from tests.support.scripted import ScriptedUpstream

# ruff: noqa: F811


async def test_what_would_not_be_stored_today_misses(store, servers):
    async with gateway_on(store) as harness:
        await assert_from_the_release(harness, store, script.PLAIN)
        await assert_not_cached(harness, script.NOT_TO_BE_BELIEVED)


@only_on("redis", "memcached")
async def test_a_catalog_saved_for_other_addresses_keeps_old_entries_from_a_gateway(store, servers):
    """The other server agrees with the old answers, so only the catalog tells it from theirs."""
    (call,) = [each for each in script.PLAIN if isinstance(each, Grpc) and each.model == "m"]
    async with ScriptedUpstream(weights=WEIGHTS) as unrelated:
        upstreams = UPSTREAMS | {"default": {"addresses": [unrelated.address]}}
        for _restart in range(2):
            async with gateway_on(store, upstreams=upstreams) as harness:
                await assert_not_cached(harness, [call])


@pytest.mark.parametrize(
    ("saved", "is_believed"),
    [
        (["triton:8001"], True),
        (["triton:8001", "header x-key", "http://triton:8000"], True),
        (["triton:8001", "http://other:8000"], False),
        (["other:8001", "http://triton:8000"], False),
        (["triton:8001", "triton-2:8001"], False),
    ],
)
def test_a_catalog_is_compared_by_the_addresses_and_urls_that_both_have(saved, is_believed):
    upstream = {"addresses": ["triton:8001"], "urls": ["http://triton:8000"]}
    caches = {"redis": {"host": "redis", "port": 6379}}
    settings = Settings.model_validate({"upstreams": {"default": upstream}, "caches": caches})
    scheme = KeyScheme("blake3", "prod")
    record = CatalogRecord(saved, "triton", b"", True, {}, scheme)
    assert bool(with_old_keys(scheme, settings, "default", [record]).old_hash_name) == is_believed


async def test_a_store_with_no_old_entries_is_asked_once_for_a_miss():
    with Redis() as redis:
        async with ScriptedUpstream() as upstream:
            for data in (b"first run", b"second run"):
                async with Harness(
                    upstream, caches={"redis": redis.settings | TIMEOUTS}
                ) as harness:
                    await harness.infer(request_for(data))
                    assert harness.slow_tier_lookups() == 1


@only_on("disk")
async def test_old_keys_are_no_longer_read_once_their_entries_must_have_expired(store, servers):
    async with gateway_on(store) as harness:
        await harness.infer(request_for(b"first"))
        assert harness.slow_tier_lookups() == 2
        harness.clock.advance(harness.rule().ttl)
        await harness.infer(request_for(b"second"))
        assert harness.slow_tier_lookups() == 3


async def test_routes_replay_with_no_upstream_named(store):
    posts = [call for call in script.PLAIN if call.model in ("named", "/unnamed", "embed")]
    async with gateway_on(store, upstreams={}, offline=True, pins=[]) as harness:
        await assert_from_the_release(harness, store, posts)
