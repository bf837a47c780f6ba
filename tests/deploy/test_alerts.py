"""promtool evaluates the rules as they are deployed, against the scenarios of alerts.yaml."""

import json
from pathlib import Path

import yaml

from loadtest.testbed.install import install, run
from tests.deploy.manifests import find

SCENARIOS = Path(__file__).with_name("alerts.yaml")


def test_alerts_fire_when_they_should_and_not_otherwise(tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps(find("monitoring", "PrometheusRule")["spec"]))
    (tmp_path / "test.yaml").write_text(json.dumps(yaml.safe_load(SCENARIOS.read_text())))
    assert "SUCCESS" in run(install("promtool"), "test", "rules", "test.yaml", cwd=tmp_path)


def test_every_alert_is_seen_both_firing_and_silent():
    (group,) = find("monitoring", "PrometheusRule")["spec"]["groups"]
    scenarios = yaml.safe_load(SCENARIOS.read_text())["tests"]
    checks = [check for scenario in scenarios for check in scenario["alert_rule_test"]]
    assert {(check["alertname"], "exp_alerts" in check) for check in checks} == {
        (rule["alert"], fires) for rule in group["rules"] for fires in (True, False)
    }
