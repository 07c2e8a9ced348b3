"""The commands that send to and read from a service."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import VEHICLE, cli, cli_process, drain, read_stream, send, wait_for
from workers import Client

CAMERA = VEHICLE + '[frames.vehicle.sources.camera]\nmodel = "label"\n'
CAR = {"entity": "t", "source": "radar", "mass": {"car": 0.6}}
VAN = CAR | {"mass": {"van": 0.6}}
WITH_VAN = VEHICLE.replace('"bus"', '"bus", "van"')


@pytest.fixture
def path(config_file, monkeypatch):
    """The config, which is also the default one."""
    config = config_file(CAMERA)
    monkeypatch.chdir(config.parent)
    return config


@pytest.mark.parametrize(
    ("flags", "evidence"),
    [
        (["--mass", "car=0.5,truck|bus=0.3"], {"mass": {"car": 0.5, "truck|bus": 0.3}}),
        (["--mass", "car=0.5", "--mass", "bus=.25"], {"mass": {"car": 0.5, "bus": 0.25}}),
        (["--mass", '{"car": 0.5, "*": 0.5}'], {"mass": {"car": 0.5, "*": 0.5}}),
        (["--mass", "{}"], {"mass": {}}),
        (["--value", "car", "--id", "007"], {"value": "car", "id": "007"}),
        (["--value", "null"], {"value": None}),
    ],
)
def test_publish_from_flags(path, redis, keys, flags, evidence):
    outcome = cli("publish", "--entity", "007", "--source", "camera", *flags)
    assert outcome.stdout == "published 1 report\n"
    [stored] = read_stream(redis, keys.evidence)
    assert stored == stored | evidence | {"entity": "007"}


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--source s --mass car=1", 2, "needs --entity"),
        ("--entity t --source s --mass car", 2, "such as car=0.5"),
        ("--entity t --source s --mass cra=1", 1, 'did you mean "car"?'),
        ("missing.jsonl", 2, "No such file"),
    ],
)
def test_publish_says_what_is_wrong(path, redis, keys, flags, code, message):
    outcome = cli("publish", *flags.split())
    assert (outcome.exit_code, redis.xlen(keys.evidence)) == (code, 0)
    assert message in outcome.stderr


def test_publish_sends_the_good_lines_in_order_and_names_the_others(path, redis, keys):
    lines = [json.dumps(CAR | {"entity": number}) for number in range(12_000)]
    lines[11_000] = "oops"
    outcome = cli("publish", "--json", input="\n".join(lines))
    assert json.loads(outcome.stdout) == {"published": 11_999, "refused": 1}
    assert (outcome.exit_code, outcome.stderr[:21]) == (1, "line 11001: bad_json:")
    entities = [report["entity"] for report in read_stream(redis, keys.evidence)]
    assert entities == [number for number in range(12_000) if number != 11_000]


def test_an_old_table_is_refused_unless_sent_as_of_now(path):
    table = path.with_name("old.csv")
    table.write_text("time;entity;camera\n2020-01-01 10:05;t;bus\n2020-01-01 10:00;t;car\n")
    refused = cli("publish", table)
    assert (refused.exit_code, refused.stderr.count("publish --now")) == (1, 2)
    sent = cli("publish", table, "--now")
    assert (sent.exit_code, "all reports at once" in sent.stderr) == (0, False)
    drain(path)
    assert json.loads(cli("get", "t", "--json").stdout)["decision"] == "bus"


def test_now_warns_if_decisions_depend_on_time(config_file):
    config = config_file(CAMERA + 'half_life = "1m"\n')
    sent = cli("publish", "--now", "-c", config, input=json.dumps(CAR))
    assert (sent.exit_code, sent.stderr.count("all reports at once")) == (0, 1)


@pytest.mark.parametrize(
    ("setting", "bus", "why"),
    [
        ("hysteresis = 0.5", 0.55, "Why: car is held from before, as bus leads it by 0.1,"),
        ("miss_cost.car = 10", 0.8, "Why: bus is more probable, but to miss car costs more"),
        ("miss_cost.car = 10\nhysteresis = 0.9", 0.95, "by 0.45 in expected cost"),
        ("hysteresis = 0.5", 0.1, None),
    ],
)
def test_explain_says_why_the_most_probable_is_not_decided(config_file, setting, bus, why):
    config = config_file(f"{VEHICLE}[frames.vehicle.decision]\n{setting}\n")
    reports = CAR, CAR | {"mass": {"bus": bus, "car": 1 - bus}}
    cli("publish", "-c", config, input="\n".join(map(json.dumps, reports)))
    drain(config)
    shown = cli("explain", "t", "-c", config).stdout
    assert why in shown if why else "Why" not in shown


def test_publish_does_not_wait_for_a_slow_pipe_and_ends_quietly(path, redis, keys):
    with cli_process("publish", stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(json.dumps(CAR).encode() + b"\n")
        process.stdin.flush()
        wait_for(lambda: redis.xlen(keys.evidence))
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_reading_what_was_fused(path, redis, namespace):
    doubter = CAR | {"source": "camera", "mass": {"bus": 0.9}}
    silent = CAR | {"source": "sonar", "mass": {}}
    send(redis, namespace, CAR, CAR | {"source": "lidar"}, CAR | {"source": "loop"}, doubter)
    send(redis, namespace, CAR | {"source": "sonar"}, silent)
    assert "no worker serves 1 shard" in cli("status").stderr
    drain(path)
    assert "t in vehicle: car (contested, suspect camera)" in cli("get", "t").stdout
    explained = cli("explain", "t").stdout
    assert "left out: withdrawn" in explained
    assert "bus 0.9" in explained
    assert len(json.loads(cli("explain", "t", "--json").stdout)["parts"]) == 5
    assert cli("sources").stdout.splitlines()[2].split()[:2] == ["vehicle", "camera"]
    assert json.loads(cli("status", "--json").stdout)[0]["consumed"] == 6
    for call in ("get nobody", "explain nobody --json", "rejected"):
        outcome = cli(*call.split())
        assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert cli("get", "t", "--frame", "vehicel").exit_code == 2


def test_names_stay_text(path, redis, namespace):
    name = "[/bold]:smile:\x1b[2J\n\u202e"
    send(redis, namespace, CAR | {"entity": name, "source": name}, name.encode() + b"\xff")
    drain(path)
    watch = ["watch", "--after", "start", "--count", 1]
    for call in (["get", name], ["explain", name], ["sources"], ["rejected"], watch):
        assert r"[/bold]:smile:\x1b[2J\n\u202e" in cli(*call).stdout


def test_watch_filters_resumes_and_is_loud_about_a_gap(path, redis, keys):
    send(redis, keys.namespace, *(CAR | {"entity": entity} for entity in "abcde"))
    drain(path)
    first = cli("watch", "--json", "--after", "start", "--entity", "b", "--count", 1)
    assert json.loads(first.stdout)["entity"] == "b"
    resume = ["watch", "--json", "--count", 1, "--after", first.stderr.split()[-1]]
    assert json.loads(cli(*resume).stdout)["entity"] == "c"
    redis.xtrim(keys.results, 1, approximate=False)
    late = cli(*resume)
    assert (json.loads(late.stdout)["entity"], late.exit_code) == ("e", 1)
    assert "2 entries were trimmed unread" in late.stderr


def test_redriven_reports_count_once_and_keep_their_age(config_file, redis, keys):
    newer = CAR | {"entity": "u"}
    send(redis, keys.namespace, VAN, b"\xff", VAN | {"entity": "u"})
    redis.xadd(keys.evidence, {"data": json.dumps(newer)}, f"{redis.time()[0] + 1}000-0")
    path = config_file()
    drain(path)
    listed = cli("rejected", "-c", path, "--json", "--reason", "bad_json").stdout
    assert json.loads(listed)["data"] == r"\xff"

    config_file(WITH_VAN)
    assert cli("rejected", "-c", path, "--redrive").stdout == "sent 3 reports again\n"
    drain(path)
    with Client(config=path) as client:
        assert (client.get("t").decision, client.get("u").decision) == ("van", "car")
        assert [entry.data for entry in client.rejected()] == [b"\xff"]


def test_reports_that_never_reached_a_worker_are_counted_and_sampled(path):
    cli("publish", input="\n".join([json.dumps(VAN), json.dumps(VAN), "\x1b[2J"]))
    for _ in ("before a worker has counted them", "and after"):
        assert "unknown_hypothesis 2, bad_json 1; --refused" in cli("rejected").stderr
        listed = cli("rejected", "--refused", "--json", "--reason", "unknown_hypothesis")
        sample = json.loads(listed.stdout)
        assert (sample["frame"], sample["source"], sample["count"]) == ("vehicle", "radar", 2)
        assert r"\x1b[2J" in cli("rejected", "--refused").stdout
        drain(path)
    assert cli("rejected", "--refused", "--redrive").exit_code == 2


def test_redrives_at_once_neither_lose_nor_double(config_file, redis, keys):
    send(redis, keys.namespace, *(VAN | {"entity": number} for number in range(700)))
    path = config_file()
    drain(path)
    with Client(config=path) as client, ThreadPoolExecutor(3) as pool:
        assert len(client.rejected(limit=450)) == 450
        assert sum(pool.map(client.redrive, [None] * 3)) == 700
    assert [report["entity"] for report in read_stream(redis, keys.evidence)] == list(range(700))
    assert redis.xlen(keys.rejected) == 0
