"""The alert rules: their behaviour under promtool, and their runbook."""

import re
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import DEPLOY, run, tool
from tests.support import ROOT
from workers.daemon.metrics import FAMILIES
from workers.notify.notifier import WEBHOOK_FAMILIES

RULES_FILE = DEPLOY / "prometheus/alerts.yml"
RULES = [
    rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]
]
SCENARIOS = sorted(Path(__file__).with_name("alerts").glob("*.yml"))


@pytest.mark.parametrize("name", ["local.yml", "compose.yml"])
def test_prometheus_config_and_its_rules_are_valid(name):
    said = run(tool("promtool"), "check", "config", DEPLOY / "prometheus" / name)
    assert f"{len(RULES)} rules found" in said


@pytest.mark.parametrize("scenarios", SCENARIOS, ids=lambda path: path.stem)
def test_alerts_fire_when_they_should_and_only_then(scenarios):
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", scenarios)


def test_each_alert_has_a_scenario_in_which_it_fires():
    fired = {
        check["alertname"]
        for path in SCENARIOS
        for scenario in yaml.safe_load(path.read_text())["tests"]
        for check in scenario.get("alert_rule_test", [])
        if check.get("exp_alerts")
    }
    assert fired == {rule["alert"] for rule in RULES}


def test_each_alert_links_to_its_own_runbook_entry():
    entries = re.findall(r"^## (Dsfusion\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert entries == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_rules_name_only_metrics_that_exist():
    names = re.findall(r"dsfusion_(\w+?)(?:_total|_info)?\b", RULES_FILE.read_text())
    assert set(names) <= {*FAMILIES, *WEBHOOK_FAMILIES}
