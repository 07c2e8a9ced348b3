"""What history says of each reading, of statuses, and of the config that applied."""

import pytest

from fusion.report import Report
from fusion.settings import FrameSettings
from fusion.tracker import Tracker
from tests.history.helpers import ROOM, SIGMOID, START, room
from tests.support import drain
from tests.worker.helpers import report
from workers.cli.decision_reasons import reason_for
from workers.sql import open_database

ANY_SENSOR = ROOM | {"sources": {"co2*": {"model": SIGMOID}}}


@pytest.mark.parametrize("is_recorded", [False, True])
def test_each_reading_has_its_own_outcome(site, is_recorded):
    site.configure({"room": ANY_SENSOR})
    odd = 'a"\0é'
    site.fuse_at(
        (0, {"time": START, "id": 1, "values": {"co2a": 1, "co2b": 2}}),
        (1, {"time": START, "id": 1, "values": {odd: 3, "co2a": 1, "co2c": 4}}),
        (2, {"time": START - 1, "values": {"co2b": 5, "co2d": "x"}}),
        (3, {"source": "co2a", "value": 6}),
        (4, {"values": {"lux": 7, "co2a": "x"}}),
    )
    if is_recorded:
        site.record()
    path = site.folder / "out.parquet"
    site.run("export", "reports", "--output", path)
    with open_database() as database:
        assert database.execute(f"SELECT source, outcome FROM '{path}'").fetchall() == [
            *[("co2a", "applied"), ("co2b", "applied")],
            *[(odd, "rejected"), ("co2a", "duplicate"), ("co2c", "applied")],
            *[("co2b", "superseded"), ("co2d", "rejected")],
            ("co2a", "applied"),
            *[("lux", "rejected"), ("co2a", "rejected")],
        ]
    site.run("truth", "hall", "busy", "--since", START - 5)
    site.fuse_at((5, {"time": START + 4, "source": "lux", "value": 7}))  # as a redrive sends it
    assert sorted(one["value"] for one in site.lines("export", "labelled")) == [*range(1, 8)]


def test_a_fit_gets_readings_that_lacked_a_model_and_no_bad_ones(site):
    site.configure(room(800))
    story = []
    for at in range(80):
        level = 400 + at % 7 + 600 * (at // 10 % 2)
        story.append((at, {"values": {"co2": level if at % 5 else "broken", "lux": level}}))
        story.append((at, {"time": START + 9999, "values": {"co2": 1, "lux": 1}}))
    site.fuse_at(*story)
    for at in range(0, 80, 10):
        period = "--since", START + at, "--until", START + at + 10
        site.run("truth", "hall", "busy" if at % 20 else "empty", *period)
    fitted = site.run("fit", "--since", START)
    assert "sources.lux" in fitted.stdout and "broken" not in fitted.stdout + fitted.stderr
    site.configure({"room": ROOM | {"sources": {"lux": {"model": SIGMOID}}}})
    drain(site.config)
    score = site.run("evaluate", "--since", START, "--no-faults")
    assert "100.0%" in score.stdout, score


def test_a_duplicate_among_new_readings_is_not_counted_again(site):
    vote = {"keep": "all", "model": {"kind": "states", "states": {"yes": {"car": 0.001}}}}
    frames = {"vote": {"hypotheses": ["car", "bus"], "ttl": 999, "sources": {"*": vote}}}
    site.configure(frames, batch_size=50)
    sent = [{"entity": "e", "id": number, "values": {"a": "yes"}} for number in range(600)]
    site.fuse(*sent, sent[0] | {"values": {"a": "yes", "b": "yes"}})
    last = site.published("results")[-1]
    with site.client() as client:
        assert client.explain("e", at=last.cause).result == last


def test_compare_shows_statuses_that_differ_under_the_same_decisions(site):
    site.configure({"room": ROOM | {"conflict": {"warn": 0.5, "limit": 0.9}}})
    site.fuse_at(
        (0, {"source": "a", "mass": {"busy": 0.9}}),
        (20, {"source": "b", "mass": {"empty": 0.3}}),
        (50, {"source": "b", "mass": {"busy": 0.3}}),
    )
    other = site.other({"room": ROOM | {"conflict": {"warn": 0.01, "limit": 0.04}}})
    question = "compare", other, "--since", START + 10, "--until", START + 90
    [found] = site.lines(*question, "--json")
    move = {"frame": "room", "from": "ok", "to": "conflict"}
    assert (found["entities_changed"], found["moves"]) == (0, [])
    assert found["statuses"] == {
        "entities_changed": 1,
        "seconds_changed": 30,
        "moves": [move | {"entities": 1, "seconds": 30}],
        "examples": [move | {"entity": "hall", "since": START + 20, "until": START + 50}],
    }
    assert [found[side]["status_changes"] for side in ("published", "other")] == [0, 2]
    words = " ".join(site.run(*question).stdout.split())
    assert "another status for 1 of 1 entities, and 37.5%" in words
    assert "room ok conflict 1 30s" in words


def test_explain_names_the_config_and_the_parts_of_an_earlier_model(site):
    def reload(threshold, **more):
        model = SIGMOID | {"threshold": threshold}
        sources = {"co2*": {"model": model}, "same": {"model": SIGMOID}}
        site.configure({"room": ROOM | {"sources": sources}} | more)
        drain(site.config)
        return site.config.digest(), int(site.redis.hget(site.keys.meta, "switch_ms")) / 1000

    def explained(at):
        [found] = site.lines("explain", "hall", "--frame", "room", "--at", at, "--json")
        earlier = [(one["source"], one["replaced"]) for one in found["earlier_models"]]
        return (found["config_digest"], found["config_since"]), earlier

    hall = {"frame": "room", "entity": "hall"}
    first = reload(800)
    site.fuse(
        hall | {"values": {"co2-old": 900, "same": 900}},
        hall | {"source": "co2-mass", "mass": {"busy": 0.5}},
    )
    second = reload(700)
    site.record()
    site.fuse(hall | {"source": "co2-late", "value": 900, "time": first[1] - 1})
    third = reload(700, other=ROOM)
    assert explained(site.published("results")[0].cause) == (first, [])
    assert explained("now") == (third, [("co2-old", second[1])])
    text = site.run("explain", "hall", "--frame", "room", "--at", "now").stdout
    assert f"under config {third[0]}, in force since" in text and "co2-old: its masses" in text
    reload(800)
    assert [source for source, _ in explained("now")[1]] == ["co2-late"]


@pytest.mark.parametrize(
    ("settings", "masses", "words"),
    [
        ({}, [{"*": 1}], "no source gives evidence"),
        ({}, [{"car": 0.4, "bus": 0.4}], "car and bus tie"),
        ({}, [{"bus": 0.04}], "bus leads car by 0.04, not by more than `margin` (0.05)"),
        ({"decision": {"min_belief": 0.5}}, [{"car": 0.3}], "is 0.3, under `min_belief` (0.5)"),
        ({"decision": {"criterion": "interval_dominance"}}, [{"car": 0.3}], "bus overlap"),
        ({"decision": {"miss_cost": {"bus": 3}}}, [{"car": 0.49}], "bus leads car by 0.02,"),
        ({"conflict": {"fallback": "abstain"}}, [{"car": 1}, {"bus": 1}], "the sources conflict"),
    ],
)
def test_no_decision_has_its_reason(settings, masses, words):
    frame = FrameSettings.model_validate({"hypotheses": ["car", "bus"], "ttl": 99} | settings)
    reports = [Report(entity="e", source=index, mass=mass) for index, mass in enumerate(masses)]
    result = Tracker(frame).push(reports)[-1]
    assert result.decision is None
    assert words in reason_for(result, frame)


@pytest.mark.parametrize("at", [(), ("--at", "now")])
def test_explain_says_why_there_is_no_decision(site, at):
    site.fuse(report(mass={"car": 0.01}))
    assert "Why: car leads" in site.run("explain", "e", *at).stdout
