"""The oracle is itself held to the worked cases, and the traffic to its purpose."""

import json

from tests.cases import each_case
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, traffic


@each_case
def test_the_oracle_gives_each_worked_case(case):
    reports = [{"entity": "e", "source": source, "mass": mass} for source, mass in case.reports]
    entries = [(None, 0, json.dumps(report).encode()) for report in reports]
    expected = fold({"f": {"hypotheses": case.hypotheses, "ttl": "never"}}, entries)
    case.check(expected.results["f", "e"][-1])


def test_random_traffic_reaches_every_outcome_status_and_rule():
    expected = fold(FRAMES, traffic(seed=0, count=600))
    results = [result for results in expected.results.values() for result in results]
    assert set(expected.outcomes) == {"applied", "superseded", "duplicate", "rejected"}
    assert {result["status"] for result in results} == {"unknown", "ok", "contested", "conflict"}
    assert {result["rule"] for result in results} == {"dempster", "discounted", "abstain"}
    assert any(result["cause"] is None and result["suspect"] for result in results)
