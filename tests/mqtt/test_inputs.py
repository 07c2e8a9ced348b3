"""Devices in the config: what their messages become, and what a wrong table is told."""

import json
import re
import tomllib
from datetime import datetime

import pytest

from fusion import FrameSettings, Tracker
from tests.mqtt.links import ROOM
from tests.support import ROOT, cli
from workers import wire
from workers.config import parse_config
from workers.devices.settings import InputSettings
from workers.errors import ConfigError
from workers.mqtt.inputs import Inputs

NOW = datetime.fromisoformat("2026-10-25T01:30:05Z").timestamp()  # the second 02:30 in Berlin
MULTI = {"topic": "z/{entity}_multi", "readings": {"pir": "occupancy", "lux": "light.lux"}}
UNSET_CLOCK = '{"Time": "1970-01-01T00:00:12", "SCD40": {"CarbonDioxide": 500}}'
EXAMPLE = ROOT / "config/home/dsfusion.toml"


def hearing(*tables):
    """A function from a message to its reports, without their topic or a time that is now."""
    inputs = Inputs([InputSettings(**table) for table in tables], lambda *_: None)

    def hear(topic, payload, is_retained=False):
        data = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        reports = map(json.loads, inputs.entries(topic, data, int(NOW * 1e6), is_retained))
        usual = [("topic", topic), ("time", NOW)]
        return [dict(item for item in one.items() if item not in usual) for one in reports]

    return hear


@pytest.mark.parametrize(
    ("payload", "values"),
    [
        ({"occupancy": False, "light": {"lux": 0}, "battery": 9}, {"pir": False, "lux": 0}),
        ({"occupancy": True, "light": 3}, {"pir": True}),
        ({"occupancy": None}, {"pir": None}),
        ('{"occupancy": "nan", "light": {"lux": -nan}}', {"pir": "nan", "lux": None}),
        ('{"occupancy": true, "t": Infinity, "light": {"lux": 1e999}}', {"pir": True, "lux": None}),
        ("", {"pir": None, "lux": None}),
        ({"battery": 80}, None),
        ("online", None),
    ],
)
def test_a_payload_s_readings_are_one_report(payload, values):
    expected = [{"entity": "living_room", "values": values}] if values else []
    assert hearing(MULTI)("z/living_room_multi", payload) == expected


@pytest.mark.parametrize(
    ("expression", "payload", "value"),
    [
        ("!contact", {"contact": False}, True),
        ("state == 'ON'", {"state": "OFF"}, False),
        ("[label, percent(score)]", {"label": "car", "score": 1}, ["car", 0.01]),
        (
            "{label: l, score: percent(s)}",
            {"l": "car", "s": "83%"},
            {"label": "car", "score": 0.83},
        ),
        ("length(seen[?label == 'person'])", {"seen": [{"label": "cat"}]}, 0),
        ('"DS18B20-1".t[-1]', {"DS18B20-1": {"t": [1, 2]}}, 2),
    ],
)
def test_an_expression_says_nothing_about_a_payload_that_lacks_its_fields(
    expression, payload, value
):
    hear = hearing({"topic": "{entity}", "readings": {"x": expression}})
    assert hear("hall", payload) == [{"entity": "hall", "source": "x", "value": value}]
    assert hear("hall", {"battery": 80}) == []


@pytest.mark.parametrize("null", ["null", "nan"])
@pytest.mark.parametrize(
    ("expression", "value"),
    [
        *((text, None) for text in ("!a", "a == 'ON'", "[b, percent(a)]", "[b, a]", "b && !a")),
        *((text, None) for text in ("!(seen[0].a)", "t[-1]", "a || a", "a[*].x")),
        *((text, 2) for text in ("a || b", "not_null(a, b)", "a == `null` && b", "max(seen[*].a)")),
    ],
)
def test_a_null_field_withdraws_unless_the_expression_provides_for_it(expression, value, null):
    hear = hearing({"topic": "{entity}", "readings": {"x": expression}})
    payload = '{"a": ?, "b": 2, "t": [1, ?], "seen": [{"a": ?}, {"a": 2}]}'.replace("?", null)
    assert hear("hall", payload) == [{"entity": "hall", "source": "x", "value": value}]


def test_the_documented_expressions_give_the_readings_shown():
    manual = (ROOT / "docs/reference/mqtt.md").read_text(encoding="utf-8").split("### ")[1]
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \| `(.*)` \|$", manual, re.MULTILINE)
    assert rows
    for expression, payload, reading in rows:
        (report,) = hearing({"topic": "{entity}", "readings": {"x": expression}})("a", payload)
        assert report["value"] == json.loads(reading)


def test_names_come_from_templates_and_fields():
    table = {"topic": "{site}/events", "frame": "{site}", "where": "label == 'person'"}
    table |= {"entity_field": "zones", "entity": "{site}.{entity}", "readings": {"{site}-cam": "p"}}
    hear = hearing(table)
    assert hear("a/events", {"label": "person", "zones": ["yard", 7], "p": 0.5}) == [
        {"frame": "a", "entity": entity, "source": "a-cam", "value": 0.5}
        for entity in ("a.yard", "a.7")
    ]
    assert hear("a/events", {"label": "cat", "zones": "yard", "p": 0.5}) == []
    assert hear("a/events", {"label": "person", "p": 0.5}) == []


def test_inputs_that_share_a_topic_give_one_report():
    hear = hearing(MULTI, {"topic": "z/hall_multi", "entity": "hall", "readings": {"t": "t"}})
    both = hear("z/hall_multi", {"occupancy": True, "t": 20})
    assert both == [{"entity": "hall", "values": {"pir": True, "t": 20}}]
    assert hear("z/hall_lamp", {"occupancy": True}) == []


@pytest.mark.parametrize(
    "time",
    [
        *("2026-10-25T02:30:00", "2026.10.25 02:30:00", "25/10/2026 02:30", "10/25/2026 2:30 AM"),
        *("2026-10-25T01:30:00.000Z", "Sun, 25 Oct 2026 01:30:00 GMT"),
        "Sun Oct 25 2026 02:30:00 GMT+0100",
        *(str(int(NOW - 5)), str(int(NOW - 5) * 1000), int(NOW - 5) * 10**9),
    ],
)
def test_a_time_is_read_however_it_is_written(time):
    hear = hearing(MULTI | {"time_field": "Time", "timezone": "Europe/Berlin"})
    assert hear("z/hall_multi", {"occupancy": True, "Time": time})[0]["time"] == NOW - 5


@pytest.mark.parametrize("time", ["2026-10-25T02:30:00", "May", "25 Oct 2026 02:30 CST"])
def test_an_unclear_time_is_left_for_a_worker_to_reject(time):
    hear = hearing(MULTI | {"time_field": "Time"})
    assert hear("z/hall_multi", {"occupancy": True, "Time": time})[0]["time"] == time


@pytest.mark.parametrize("payload", ['{"state":"offline"}', "Offline", "false"])
def test_a_device_that_goes_offline_is_withdrawn_and_its_retained_state_with_it(payload):
    hear = hearing(MULTI | {"availability": "z/{entity}_multi/up", "retained": True})
    assert hear("z/hall_multi/up", payload, is_retained=True) == [
        {"entity": "hall", "values": {"pir": "unavailable", "lux": "unavailable"}}
    ]
    assert hear("z/hall_multi", {"occupancy": True}, is_retained=True) == []
    assert hear("z/hall_multi/up", {"state": "online"}) == [
        {"entity": "hall", "values": {"pir": True, "lux": None}}
    ]
    assert hearing(MULTI)("z/hall_multi", {"occupancy": True}, is_retained=True) == []


@pytest.mark.parametrize("skew_seconds", [-10, 0, 5])
def test_the_broker_s_order_decides_whether_a_device_is_offline(skew_seconds):
    table = {"topic": "{entity}", "availability": "{entity}/LWT", "time_field": "t"}
    inputs = Inputs([InputSettings(**table, readings={"cam": "v"})], lambda *_: None)
    sources = {"cam": {"model": "label"}}
    tracker = Tracker(FrameSettings(hypotheses=["a", "b"], ttl="1h", sources=sources))
    decisions = []
    for step, said in enumerate(["a", "Offline", "Online", "b", "a", "Offline", "b"]):
        now = NOW + step / 10
        reading = json.dumps({"v": said, "t": int(now + skew_seconds)})
        topic, payload = ("hall/LWT", said) if "line" in said else ("hall", reading)
        entries = inputs.entries(topic, payload.encode(), round(now * 1e6), False)
        decisions += [one.decision for one in tracker.push(list(map(wire.decode, entries)))]
    assert decisions == ["a", None, None, "b", "a", None, "b"]


@pytest.mark.parametrize(
    ("topic", "payload", "pir"),
    [("z/hall_multi/up", "online", None), ("z/hall_multi", {"occupancy": True}, True)],
)
def test_the_first_sign_of_life_ends_offline_for_all_of_a_device_s_sources(topic, payload, pir):
    hear = hearing(MULTI | {"availability": "z/{entity}_multi/up"})
    hear("z/hall_multi/up", "offline")
    assert hear(topic, payload) == [{"entity": "hall", "values": {"pir": pir, "lux": None}}]
    assert hear("z/hall_multi/up", "online") == []


def test_offline_is_no_evidence_for_a_hypothesis_that_is_called_unavailable():
    table = {"topic": "{entity}", "availability": "{entity}/up", "readings": {"cam": "a", "x": "b"}}
    sources = {"cam": {"model": "label"}}
    frame = FrameSettings(hypotheses=["free", "unavailable"], ttl="1h", sources=sources)
    inputs = Inputs([InputSettings(**table)], lambda *_: None, frames={"bay": frame})
    (entry,) = inputs.entries("b1/up", b"offline", round(NOW * 1e6), False)
    assert wire.decode(entry).values == {"cam": None, "x": "unavailable"}


def test_a_hub_that_goes_offline_withdraws_each_device_that_was_heard():
    table = {"topic": "f/events", "availability": "f/available", "entity_field": "camera"}
    hear = hearing(table | {"readings": {"cam": "score"}})
    for camera in ("hall", "yard", "hall"):
        hear("f/events", {"camera": camera, "score": 0.9})
    assert hear("f/available", "offline") == [
        {"entity": entity, "source": "cam", "value": "unavailable"} for entity in ("hall", "yard")
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('topic = "a/b"\nreadings = { x = "y" }', "nothing names the entity"),
        ('topic = "{entity}"\nreadings = { "{rom}" = "y" }', "put {rom} in the topic"),
        ('topic = "{entity}"\nreadings = { x = "a-1.t" }', "readings.x: .* double quotes"),
        ('topic = "{entity}"\nreadings = { x = "lenght(a)" }', 'did you mean "length"'),
        ('topic = "{entity}"\nreadings = "occupancy"', "write readings = "),
        ('topic = "{entity}"\ntimezone = "Berlin"', "Europe/Paris"),
        ('topic = "{entity}"\nframe = "rom"', 'inputs.0.frame: .*did you mean "room"'),
        ('topic = "{entity}"\nentity_field = "name"', "the topic names the entity"),
        ('topic = "a/{entity}"\navailability = "a/{entity}"', "its own topic"),
        ('topic = "a/#"\n[mqtt]\nchanges = "a/{entity}"', "come back as reports"),
    ],
)
def test_a_wrong_input_is_explained(lines, message):
    with pytest.raises(ConfigError, match=message):
        parse_config(tomllib.loads(f"{ROOM}[[mqtt.inputs]]\n{lines}"))


@pytest.mark.parametrize(
    "lines",
    [
        '[mqtt]\nbroker = "mqtt://ann:s3cret@127.0.0.1"',
        '[mqtt]\nbroker = ["mqtt://ann:s3cret@127.0.0.1"]',
        '[[mqtt]]\nbroker = "mqtt://ann:s3cret@127.0.0.1"',
        '[mqtt]\npassword = "s3cret"',
    ],
)
def test_no_check_shows_a_password(config_file, lines):
    for flags in ((), ("--json",)):
        checked = cli("check", "-c", config_file(ROOM + lines), *flags)
        assert checked.output and "s3cret" not in checked.output


def test_a_check_names_a_reading_that_has_no_model(config_file):
    table = '[[mqtt.inputs]]\ntopic = "{entity}"\nreadings = { camera = "a", camrea = "b" }'
    (warning,) = json.loads(cli("check", "--json", "-c", config_file(ROOM + table)).stdout)[
        "warnings"
    ]
    assert '"camrea"' in warning


@pytest.mark.parametrize(
    ("topic", "payload", "code", "shown", "said"),
    [
        ("zigbee2mqtt/hall_motion", '{"occupancy": true}', 0, '"values":{"pir":true}', ""),
        ("zigbee2mqtt/hall_motion", '{"occupancy": "ajar"}', 1, "ajar", "(unmapped_value)"),
        ("zigbee2mqtt/hall_motion", '{"battery": 8}', 1, "", "none of the readings"),
        ("zigbee2mqtt/hall_motion", '{"occupancy": ', 1, "", "is cut off"),
        ("tele/hall_air/SENSOR", UNSET_CLOCK, 1, "co2", "set the sender's clock"),
        ("frigate/yard/person", "1", 0, '"value":true', ""),
        ("frigate/yard/person", "0", 0, '"value":false', ""),
        ("zigbee2mqtt/hall_lamp", "{}", 1, "", "no input matches"),
    ],
)
def test_a_message_can_be_tried_with_no_broker(topic, payload, code, shown, said):
    tried = cli("mqtt", "-c", EXAMPLE, "--try", topic, payload)
    assert tried.exit_code == code
    assert shown in tried.stdout and said in tried.stderr
