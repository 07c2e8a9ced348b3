"""The example configs give the answers that their comments promise."""

import json
import re
import shlex
from contextlib import chdir

import pytest

from tests.support import ROOT, cli, drain, read_stream

EXAMPLES = ROOT / "config"
SAMPLES = {"occupancy": "readings.csv", "vehicles": "detections.jsonl", "triage": "signals.jsonl"}
LAST_WORDS = {
    "occupancy": {"office": ("empty", "ok", None), "store": ("empty", "ok", None)},
    "vehicles": {
        "track-1": ("van", "ok", None),  # no one sensor was sure
        "track-2": ("truck", "ok", None),
        "track-3": ("bus", "contested", "cam-south"),
        "track-4": (None, "ok", None),  # length alone cannot tell a truck from a bus
    },
    "triage": {
        "laptop-12": ("benign", "ok", None),
        "kiosk-3": ("unwanted", "ok", None),
        "web-1": ("compromised", "ok", None),
        "build-7": (None, "conflict", None),
    },
}

each_example = pytest.mark.parametrize("name", SAMPLES)


def replay(name):
    """Run the command that the examples' README gives."""
    readme = (EXAMPLES / "README.md").read_text()
    [command] = re.findall(rf"^dsfusion (replay .*/{name}/.*)", readme, re.M)
    with chdir(ROOT):
        done = cli(*shlex.split(command))
    assert (done.exit_code, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


def last_words(results):
    return {one["entity"]: (one["decision"], one["status"], one["suspect"]) for one in results}


@pytest.mark.parametrize(
    "path",
    [*sorted(EXAMPLES.glob("*/*.toml")), ROOT / "deploy/dsfusion.toml"],
    ids=lambda path: path.parent.name,
)
def test_config_passes_the_check_with_no_warning(path):
    assert json.loads(cli("check", "--json", "--config", path).stdout)["warnings"] == []


@each_example
def test_sample_replays_to_the_expected_decisions(name):
    assert last_words(replay(name)) == LAST_WORDS[name]


@each_example
def test_sample_gives_the_same_decisions_live(name, config_file, redis, keys):
    config = config_file((EXAMPLES / name / "dsfusion.toml").read_text())
    sent = cli("publish", "--now", "--config", config, EXAMPLES / name / SAMPLES[name])
    assert sent.exit_code == 0, sent.stderr
    drain(config)
    assert last_words(read_stream(redis, keys.results)) == LAST_WORDS[name]


def test_office_stays_occupied_while_people_sit_still():
    changes = [one for one in replay("occupancy") if one["entity"] == "office"]
    first_seen = {}
    for one in changes[1:]:
        first_seen.setdefault(one["decision"], one["time"] - changes[0]["time"])
    assert first_seen == {"occupied": 10 * 60, "empty": 35 * 60}
