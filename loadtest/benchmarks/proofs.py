"""Loads that prove, from the servers' own counters, that each call was what a benchmark claims."""

from contextlib import contextmanager

from loadtest.benchmarks.load import send
from loadtest.report import InvalidRun, expect
from loadtest.testbed.process import wait_until


@contextmanager
def growth(gateway):
    """Yields a function that tells, after the block, by how much a metric grew during it."""
    before, after = gateway.metrics(), None
    yield lambda name, **labels: after.total(name, **labels) - before.total(name, **labels)
    after = gateway.metrics()


def _expect_at_least(what, counted, calls):
    """For an upstream's counters: a gateway adds a call of its own to verify an answer."""
    if counted < calls:
        raise InvalidRun(f"{what}: {counted:,}, for {calls:,} calls")


def warm(gateway, payload):
    """Sends each of the payload's inputs until the gateway holds them all."""
    calls = payload.inputs
    until_all_hit(gateway, lambda: send(gateway, payload, calls), calls, payload.name)


def until_all_hit(gateway, send_all, calls, what):
    """Repeats `send_all`, which makes the same `calls` each time, until they all hit."""

    def all_hit():
        with growth(gateway) as grown:
            send_all()
        return grown("infercache_requests_total", status="hit") == calls

    wait_until(all_hit, f"every {what} to hit", timeout=120)
    # Until an answer is written to a slower tier, the queue before it would answer.
    wait_until(lambda: not gateway.metrics().total("infercache_tier_queued_bytes"), "the writes")


def hits(gateway, payload, calls, *, tier=None, one_by_one=False):
    with growth(gateway) as grown:
        run = send(gateway, payload, calls, one_by_one=one_by_one)
    expect("hits", grown("infercache_requests_total", status="hit"), calls)
    expect("lookups that missed", grown("nv_cache_num_misses"), 0)
    if tier:
        expect(f"hits in {tier}", grown("infercache_tier_hits_total", tier=tier), calls)
    return run


@contextmanager
def hitting_in_triton(triton, model, calls):
    """Checks that the block's calls were all answered by Triton's own cache."""
    counted, executions = triton.cache_hits(model), triton.executions(model)
    yield
    expect("executions in Triton", triton.executions(model) - executions, 0)
    _expect_at_least("hits in Triton", triton.cache_hits(model) - counted, calls)


def triton_hits(triton, payload, calls, *, one_by_one=False):
    with hitting_in_triton(triton, payload.name, calls):
        return send(triton, payload, calls, one_by_one=one_by_one)


def redis_hits(getter, redis, payload, calls):
    with redis.client() as client:
        before = client.info("stats")["keyspace_hits"]
        run = send(getter, payload, calls)
        expect("hits in Redis", client.info("stats")["keyspace_hits"] - before, calls)
    return run


@contextmanager
def reaching(upstream, calls):
    """Checks that the block's calls all reached the upstream."""
    before = upstream.inferences()
    yield
    _expect_at_least("calls that reached the upstream", upstream.inferences() - before, calls)


def forwarded(proxy, upstream, payload, calls):
    """Calls with new inputs, each of which reached the upstream."""
    with reaching(upstream, calls):
        return send(proxy, payload, calls, new_inputs=True)


def misses(gateway, upstream, payload, calls):
    with growth(gateway) as grown:
        run = forwarded(gateway, upstream, payload, calls)
    expect("misses", grown("infercache_requests_total", status="miss"), calls)
    expect("answers stored", grown("nv_cache_num_entries") + grown("nv_cache_num_evictions"), calls)
    return run


def relayed(gateway, upstream, payload, calls):
    with growth(gateway) as grown:
        run = forwarded(gateway, upstream, payload, calls)
    expect("calls that bypassed", grown("infercache_requests_total", status="bypass"), calls)
    expect("lookups", grown("nv_cache_num_lookups"), 0)
    return run


def relayed_off_the_routes(gateway, upstream, payload, calls):
    """POSTs to a path that no route has, which belong to no model and so are not counted."""
    with growth(gateway) as grown:
        run = forwarded(gateway, upstream, payload, calls)
    expect("calls that a route took", grown("infercache_requests_total"), 0)
    return run
