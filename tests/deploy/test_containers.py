"""Each gateway container starts as it is declared, and exports what the alerts and panels read."""

import json
import re

import pytest

from infercache.protocol.outcome import Reason, Status
from infercache.services.status.history import Tally
from loadtest.testbed.process import Metrics
from tests.deploy.manifests import built, compose_container, find, kubernetes_container
from tests.deploy.sandbox import MODEL, run_containers

RUN = ["base", "redis", "sidecar", "kserve", "memcached"]
ADDED_BY_PROMETHEUS = {"job", "namespace", "pod"}


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    containers = {target: kubernetes_container(target) for target in [*RUN, "lean"]}
    containers["redis"]["commands"] = True
    containers["compose"] = compose_container()
    return run_containers(containers, tmp_path_factory.mktemp("containers"))


@pytest.mark.parametrize("name", [*RUN, "compose"])
def test_a_container_answers_its_probes_and_caches(seen, name):
    assert seen[name]["statuses"][:2] == ["miss", "hit"]


@pytest.mark.parametrize("name", [*RUN, "compose"])
def test_a_rest_inference_reaches_the_servers_http_port(seen, name):
    assert seen[name]["over_rest"] == {"server": "kserve" if name == "kserve" else "triton"}


def test_monitoring_leaves_the_container_as_it_is():
    assert kubernetes_container("monitoring") == kubernetes_container("base")


def test_purge_needs_only_the_containers_own_environment(seen):
    assert seen["redis"]["statuses"] == ["miss", "hit", "miss"], seen["redis"]["purged"]


def test_check_needs_only_the_containers_own_environment(seen):
    assert MODEL in seen["redis"]["checked"]


def test_a_release_runs_without_rest_on_ports_of_its_own(seen):
    assert (seen["lean"]["statuses"], seen["lean"]["over_rest"]) == (["miss", "hit"], None)


def test_a_release_has_the_workers_it_asks_for(seen):
    assert Metrics(seen["memcached"]["metrics"]).total("infercache_workers") == 3


@pytest.mark.parametrize(
    ("name", "tier"), [("redis", "redis"), ("compose", "redis"), ("memcached", "memcached")]
)
def test_the_shared_store_is_in_use(seen, name, tier):
    metrics = Metrics(seen[name]["metrics"])
    assert metrics.total("infercache_tier_lookups_total", tier=tier) > 0
    assert metrics.total("infercache_tier_errors_total") == 0


def queries():
    (rule,) = (o for o in built("monitoring") if o["kind"] == "PrometheusRule")
    (text,) = find("monitoring", "ConfigMap", "infercache-dashboard")["data"].values()
    dashboard = json.loads(text)
    yield from (alert["expr"] for group in rule["spec"]["groups"] for alert in group["rules"])
    yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            yield re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1]


def metrics_in(query):
    bare = re.sub(r"\{[^}]*\}|\[[^]]*\]|\bby \([^)]*\)|\boffset \w+|\bor\b", " ", query)
    return set(re.findall(r"\b[a-zA-Z_]\w*\b(?!\s*\()", bare))


def test_alerts_and_panels_read_only_what_a_scrape_holds(seen):
    scrape = Metrics(seen["redis"]["metrics"])
    for query in queries():
        names = metrics_in(query)
        assert names, query
        assert names <= scrape.names | {"up"}, query
        samples = [sample for sample in scrape.samples if sample.name in names]
        labels = set(re.findall(r'(\w+)[=!]~?=?"', query))
        labels.update(*(by.split(", ") for by in re.findall(r"\bby \(([^)]*)\)", query)))
        assert labels <= ADDED_BY_PROMETHEUS.union(*(s.labels for s in samples)), query


def test_alerts_and_panels_match_only_words_that_the_gateway_uses(seen):
    states = {s.labels.get("state") for s in Metrics(seen["redis"]["metrics"]).samples}
    words = {"status": set(Status), "reason": {"", *Reason}, "state": states}
    matchers = re.findall(r'(status|reason|state)[=!~]+"([^"]*)"', " ".join(queries()))
    assert {label for label, _ in matchers} == set(words)
    for label, pattern in matchers:
        assert set(pattern.split("|")) <= words[label]


def test_panels_count_hits_as_the_status_page_does():
    hits = {status for status in Status if Tally.of({status: 1}).hits}
    ratios = [query for query in queries() if "status!~" in query]
    assert ratios
    for query in ratios:
        assert set(Status) - set(re.search(r'status!~"([^"]*)"', query)[1].split("|")) == hits
        assert "$model" not in query or 'status!="bypass"' in query.partition(" / ")[2]
