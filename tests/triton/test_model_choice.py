"""Which of Triton's models are cached, which are bypassed, and which stop start-up."""

import pytest

from loadtest.testbed.calls import Client, infer_request, unseen
from loadtest.testbed.process import GatewayProcess, run_infercache, wait_until
from tests.triton import models

UNCACHEABLE = [
    ("one_by_one", "decoupled"),
    ("around_one_by_one", "decoupled"),
    ("running_total", "sequence"),
    ("twice_around_total", "sequence"),
]


def run(command, triton, *flags):
    return run_infercache(command, "--upstream", triton.address, *flags)


def assert_refused(done, model, reason):
    assert done.returncode == 2, done.stdout
    assert model in done.stdout
    assert reason in done.stdout
    assert "Traceback" not in done.stdout


def times_logged(gateway, model, reason):
    return sum(
        event.get("model") == model and event.get("reason") == reason for event in gateway.events()
    )


@pytest.mark.parametrize("command", ["serve", "check"])
@pytest.mark.parametrize(("model", "reason"), UNCACHEABLE)
def test_naming_an_uncacheable_model_is_refused(triton, command, model, reason):
    assert_refused(run(command, triton, "--model", model), model, reason)


@pytest.mark.parametrize("command", ["serve", "check"])
def test_a_rule_that_caches_one_is_refused(triton, tmp_path, command):
    config = tmp_path / "infercache.yaml"
    config.write_text("models: [{match: one_by_one}]")
    assert_refused(run(command, triton, "--config", config), "one_by_one", "decoupled")


def test_check_accepts_a_glob_and_says_why_a_model_is_not_cached(triton):
    done = run("check", triton, "--model", "*")
    assert done.returncode == 0, done.stdout
    lines = done.stdout.splitlines()
    for model, reason in [*UNCACHEABLE, ("double", "cached")]:
        assert any(model in line.split() and reason in line for line in lines), done.stdout


@pytest.mark.parametrize(("model", "reason"), UNCACHEABLE)
def test_under_a_glob_it_is_bypassed_and_logged_once(gateway, direct, cached, model, reason):
    request = infer_request(model, {"x": unseen()})
    for _ in range(3):
        outcome = cached.infer(request)
        assert (outcome.status, outcome.reason) == ("bypass", reason)
        assert outcome.answer == direct.infer(request).answer
    assert times_logged(gateway, model, reason) == 1


def test_a_named_model_that_loads_later_as_decoupled_is_bypassed(triton):
    request = infer_request("late", {"x": unseen()})
    with (
        GatewayProcess("--upstream", triton.address, "--model", "late") as gateway,
        Client(gateway.address) as client,
    ):
        triton.load(models.renamed(models.ONE_BY_ONE, "late"))
        for _ in range(3):
            outcome = client.infer(request)
            assert (outcome.status, outcome.reason) == ("bypass", "decoupled")
        assert len(client.stream([request])) == 4
        assert times_logged(gateway, "late", "decoupled") == 1
        assert gateway.is_ready()


def test_a_cached_model_reloaded_as_decoupled_stops_hitting(triton, cached):
    triton.load(models.renamed(models.DOUBLE, "turncoat"))
    request = infer_request("turncoat", {"x": unseen()})
    assert [cached.infer(request).status for _ in range(2)] == ["miss", "hit"]
    triton.load(models.renamed(models.ONE_BY_ONE, "turncoat"))
    wait_until(lambda: cached.infer(request).reason == "decoupled", "the catalog to refresh")


def test_without_a_rule_only_response_cache_opts_a_model_in(triton):
    config = {
        "upstreams": {"default": {"addresses": [triton.address]}},
        "models": [{"match": "one_by_one", "cache": False}],
    }
    with GatewayProcess(config=config) as gateway, Client(gateway.address) as client:
        opted_in = infer_request("opted_in", {"x": unseen()})
        assert [client.infer(opted_in).status for _ in range(2)] == ["miss", "hit"]
        other = infer_request("double", {"x": unseen()})
        for _ in range(2):
            outcome = client.infer(other)
            assert (outcome.status, outcome.reason) == ("bypass", "not-enabled")
