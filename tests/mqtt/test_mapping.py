"""Topics and payloads as reports, and entities as topics."""

import json
import random
import re
from urllib.parse import unquote

import pytest
from paho.mqtt.client import topic_matches_sub

from fusion.errors import InputError
from tests.support import ROOT
from workers import wire
from workers.devices.settings import parse_topic_option
from workers.devices.topics import Destination, Pattern, disjoint_filters
from workers.mqtt.inputs import Inputs

HOME = "home/{entity}/{source}"
NAMES = {"entity": "hall", "source": "pir", "topic": "home/hall/pir"}


def entries(payload, pattern=HOME, topic="home/hall/pir", frame=None):
    inputs = Inputs([parse_topic_option(pattern)], lambda *_: None, frame, are_options=True)
    return inputs.entries(topic, payload, 5_000_000, is_retained=False)


def fields(*arguments):
    (entry,) = entries(*arguments)
    return json.loads(entry)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (b"ON\r\n", {"value": "ON"}),
        (b"21.5", {"value": 21.5}),
        (b"21.5\0", {"value": "21.5"}),
        (b"true", {"value": True}),
        (b"car, 0.83", {"value": "car, 0.83"}),
        (b"", {"value": None}),
        (b'{"value": nan}', {"value": None}),
        (b"[0.2, 0.8]", {"value": [0.2, 0.8]}),
        (b'\xef\xbb\xbf{"value": 3}', {"value": 3}),
        (b'{"label": "car", "time": 9}', {"value": {"label": "car"}, "time": 9}),
        (b'{"mass": {"car": 0.6}, "id": "r1"}', {"mass": {"car": 0.6}, "id": "r1"}),
        (b'{"id": "serial-7", "value": 3}', {"value": 3, "id": "serial-7"}),
        (b'{"entity": "vault", "source": "x", "value": 1}', {"value": 1}),
    ],
)
def test_a_payload_becomes_a_report_about_what_its_topic_names(payload, expected):
    assert fields(payload) == {"time": 5.0} | NAMES | expected


def test_a_pattern_gives_missing_names_and_picks_fields():
    pattern = "z/{source}?entity=big%20hall&value=state-1.occupancy&time=seen"
    payload = b'{"state-1": {"occupancy": false}, "seen": 7, "id": 1}'
    assert fields(payload, pattern, "z/pir", "room") == {
        "frame": "room",
        "entity": "big hall",
        "source": "pir",
        "topic": "z/pir",
        "value": False,
        "time": 7,
    }
    assert entries(b'{"battery": 80}', pattern, "z/pir") == []
    assert fields(b"on", pattern, "z/pir")["value"] == "on"


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"\xff\xfe", "bad_json"),
        (b'{"value": 1}, "entity": "vault"', "bad_json"),
        (b"[" * 100_000, "too_deep"),
        (b"[" * 200 + b"]" * 200, "too_deep"),
        (b"x" * 1_000_000, "too_large"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unreadable_payload_becomes_an_entry_that_workers_reject(payload, reason):
    (entry,) = entries(payload)
    assert b"home/hall/pir" in entry and len(entry) <= wire.MAX_ENTRY_BYTES + 1
    with pytest.raises(InputError) as refusal:
        wire.decode(entry)
    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    "text",
    [
        *("", "a/{room", "a/{x}{entity}", "{entity}/{entity}", "a/#/b", "a+/b", "a?vaule=x"),
        *(
            "a?value",
            "a?entity=x&entity=y",
            "{entity}?entity=x",
            "{source}?value=x",
            "a?source={b}",
        ),
    ],
)
def test_a_bad_pattern_is_refused(text):
    with pytest.raises(InputError, match="is not a topic pattern"):
        parse_topic_option(text)


def random_pattern(choose):
    levels = choose.choices(["a", "b", "+"], k=choose.randint(1, 3))
    return Pattern("/".join(levels + ["#"] * choose.randint(0, 1)))


def test_each_topic_of_any_pattern_matches_exactly_one_filter():
    choose = random.Random(1)
    for _ in range(1000):
        patterns = [random_pattern(choose) for _ in range(3)]
        topic = "/".join(choose.choices(["a", "b", ""], k=choose.randint(1, 4)))
        matches = [topic_matches_sub(pattern.filter, topic) for pattern in patterns]
        assert [pattern.match(topic) is not None for pattern in patterns] == matches
        count = sum(topic_matches_sub(one, topic) for one in disjoint_filters(patterns))
        assert any(matches) <= count <= 1
        assert patterns[0].overlaps(patterns[1]) or not all(matches[:2])


def test_placeholders_within_a_level_match_as_a_regular_expression_does():
    choose = random.Random(2)
    for _ in range(2000):
        first, between, last = (
            "".join(choose.choices("a_", k=choose.randint(0, 2))) for _ in "123"
        )
        topic = "".join(choose.choices("a_", k=choose.randint(0, 8)))
        for text in (f"{first}{{x}}_{between}{{y}}{last}", f"{first}{{x}}_{last}"):
            found = re.fullmatch(re.sub(r"\{(\w)\}", r"(?P<\1>.+)", text), topic)
            assert Pattern(text).match(topic) == (found and found.groupdict())


@pytest.mark.parametrize("entity", ["a/b", "#", "+", "$SYS", "50%2F", "a\0\n\uffff", "Küche {x}"])
def test_an_entity_stays_one_level(entity):
    level, state = Destination("{entity}/state").topic("f", entity).split("/")
    assert (unquote(level), state) == (entity, "state")
    assert level.isprintable() and not set(level) & set("+#$")


def test_the_documented_payloads_give_the_reports_shown():
    manual = (ROOT / "docs/reference/mqtt.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(.*)` \| `(\{.*\})` \|$", manual, re.MULTILINE)
    assert rows
    for payload, report in rows:
        assert fields(payload.encode()) == {"time": 5.0} | NAMES | json.loads(report)
