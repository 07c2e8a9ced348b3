"""What people expect of fused sensors, and what simpler schemes get wrong."""

import json

import pytest

from tests.sensing.scenes import ROOM, START, say, tracker
from tests.support import cli, write_config

MOTION = {"kind": "states", "states": {"on": {"occupied": 0.9}, "off": {"empty": 0.3}}}
LEVEL = {"kind": "sigmoid", "threshold": 0.5, "scale": 0.2, "above": "occupied"}


def test_one_motion_sensor_on_outweighs_two_that_are_off():
    room = tracker(ROOM, {"motion-*": {"model": MOTION}})
    results = room.push([say("motion-1", "on"), say("motion-2", "off"), say("motion-3", "off")])
    assert results[-1].decision == "occupied"


def test_a_prior_alone_is_no_evidence():
    room = tracker(
        ROOM, {"motion": {"model": MOTION}}, ttl=10, decision={"prior": {"occupied": 0.7}}
    )
    assert room.get("it") is None
    room.push([say("motion", "on", START)])
    (result,) = room.advance(START + 10)
    assert (result.status, result.decision) == ("unknown", None)


def test_a_camera_that_said_person_a_thousand_times_can_say_car():
    street = tracker(["person", "car"], {"camera": {"model": "label"}})
    labels = ["person"] * 1000 + ["car"]
    results = street.push([say("camera", label, START + n) for n, label in enumerate(labels)])
    assert [result.decision for result in results[-2:]] == ["person", "car"]


def test_a_reading_that_wavers_at_the_threshold_makes_no_changes():
    room = tracker(ROOM, {"level": {"model": LEVEL}}, results="off")
    changes = room.push([say("level", (0.49, 0.51)[n % 2], START + n) for n in range(100)])
    assert [change.cause for change in changes] == [1]  # only the entity's first result


def test_one_source_decays_while_others_report():
    room = tracker(ROOM, {"fading": {"model": MOTION, "half_life": 10}, "*": {"model": MOTION}})
    room.push([say("fading", "on", START)])
    results = room.push([say("steady", "off", START + n) for n in range(1, 31)])
    faded = 0.9 / 8
    assert results[-1].belief["occupied"] == pytest.approx(
        faded * 0.7 / (1 - faded * 0.3), abs=1e-6
    )
    assert (results[0].decision, results[-1].decision) == ("occupied", "empty")


@pytest.mark.parametrize(
    ("model", "warnings"),
    [
        ('kind = "states", states = {on = {empty = 0.5}, off = {empty = 0.5}}', 1),
        ('kind = "states", states = {on = {empty = 0.4, occupied = 0.4}, off = {}}', 1),
        ('kind = "gaussian", mean = {"*" = 3}, deviation = 1', 1),
        ('kind = "confusion", matrix = {empty = {a = 3, b = 1}, occupied = {a = 6, b = 2}}', 1),
        ('kind = "bins", edges = [], masses = [{}]', 1),
        ('kind = "label", certainty = 0', 1),
        ('kind = "states", states = {on = {occupied = 0.5}}', 0),
        ('kind = "gaussian", mean = {"*" = 3}, deviation = {empty = 1, occupied = 2}', 0),
    ],
)
def test_check_points_out_a_model_that_carries_no_information(tmp_path, model, warnings):
    frames = f"[frames.room]\nhypotheses = {ROOM}\nttl = 5\nsources.s.model = {{{model}}}\n"
    checked = cli("check", "--json", "--config", write_config(tmp_path / "c.toml", frames))
    found = json.loads(checked.stdout)["warnings"]
    assert ["carries no information" in warning for warning in found] == [True] * warnings


def test_a_reading_that_does_not_move_is_left_out_until_it_does():
    room = tracker(ROOM, {"level": {"model": LEVEL, "stuck_after": 30}})
    results = room.push([say("level", 0.9, START + 10 * n) for n in range(5)])
    assert [result.sources for result in results] == [1, 1, 1, 0, 0]
    assert room.explain("it").parts[0].left_out == "stuck"
    assert room.push([say("level", 0.91, START + 50)])[-1].decision == "occupied"
