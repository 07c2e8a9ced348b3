"""The worked cases, through the library's tracker and through `dsfusion replay`."""

import json

import msgspec

from fusion.report import Report
from fusion.settings import FrameSettings
from fusion.tracker import Tracker
from tests.cases import each_case
from tests.support import cli, write_config


@each_case
def test_the_tracker_gives_each_case(case):
    tracker = Tracker(FrameSettings(hypotheses=case.hypotheses, ttl="never"))
    results = tracker.push(
        [Report(entity="e", source=source, mass=mass) for source, mass in case.reports]
    )
    assert len(results) == len(case.reports)
    case.check(msgspec.to_builtins(results[-1]))
    case.check(msgspec.to_builtins(tracker.get("e")))


@each_case
def test_replay_gives_each_case(case, tmp_path):
    frame = f'[frames.f]\nhypotheses = {json.dumps(case.hypotheses)}\nttl = "never"'
    reports = tmp_path / "reports.jsonl"
    reports.write_text(
        "".join(
            json.dumps({"entity": "e", "source": source, "mass": mass}) + "\n"
            for source, mass in case.reports
        )
    )
    run = cli("replay", reports, "--config", write_config(tmp_path / "config.toml", frame))
    assert run.exit_code == 0
    results = [json.loads(line) for line in run.stdout.splitlines()]
    assert [int(result["cause"]) for result in results] == list(range(1, len(case.reports) + 1))
    case.check(results[-1])
