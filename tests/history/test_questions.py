"""explain --at, truth, compare, export and forget, on stories whose answers are known."""

import csv
import json
import os
import random
import subprocess
import time
import tomllib

import pytest

from tests.faults.script import drain_without_timers
from tests.history.helpers import ROOM, START, all_pages, room
from tests.oracle.traffic import Entry
from tests.support import DSFUSION, drain, wait_for, worker_thread
from tests.worker.helpers import load, report
from workers.cli.output import local_time
from workers.client import Client
from workers.history import published
from workers.history.moments import parse_moment
from workers.history.truths import OPEN_END_US, resolve
from workers.sql import open_database
from workers.storage.journal import read_record


def fuse_at(site, *story):
    """Each is the seconds after START, an entity and a reading."""
    site.fuse_at(*((at, reading(entity, value)) for at, entity, value in story))


def reading(entity, value):
    return {"entity": entity, "source": "co2", "value": value}


def test_explain_has_the_reading_and_the_config_of_that_time(site):
    site.configure(room(800))
    fuse_at(site, (0, "hall", 700), (10, "hall", 900))
    site.configure(room(100))
    drain(site.config)
    [then] = site.lines("explain", "hall", "--at", "2023-11-14T22:13:25Z", "--json")
    assert (then["result"]["decision"], then["result"]["time"]) == ("empty", START + 5)
    assert (then["parts"][0]["value"], then["exact"]) == (700, True)
    assert then["config"]["sources"]["co2"]["model"]["threshold"] == 800
    assert site.run("explain", "hall", "--at", START - 1).exit_code == 1
    assert "in the future" in site.run("explain", "hall", "--at", 4e9).stderr


def test_a_mute_after_a_pause_does_not_look_like_a_clock_that_was_set_back(site):
    site.configure(room(800))
    with worker_thread(site.config), Client(config=site.config) as client:
        client.publish(entity="hall", source="co2", value=900)
        fused_at = wait_for(lambda: client.get("hall")).time
        wait_for(lambda: time.time() > fused_at + 0.01)
        client.mute("co2")
    entries = site.redis.xrange(site.keys.journal)
    records = [read_record(fields[b"data"]) for _, fields in entries]
    assert sum(len(record.changes) for record in records) == 2
    assert all(record.until_us <= record.clock_us for record in records)


def test_a_timer_that_was_overdue_at_a_reload_is_explained_by_the_new_config(site, monkeypatch):
    site.configure(room(800))
    load(site.redis, site.keys, [Entry(f"{1000 * START}-0", 0, json.dumps(reading("hall", 900)))])
    drain_without_timers(site.redis, site.config, monkeypatch)
    site.configure({"room": ROOM | {"ttl": 30}})
    drain(site.config)
    expiry = site.published("changes")[-1]
    with site.client() as client:
        then = client.explain("hall", at=START + 30)
    assert (then.result, then.exact, then.config["ttl"]) == (expiry, True, 30)


def test_an_entitys_history_outlasts_the_search_of_the_streams(site, monkeypatch):
    monkeypatch.setattr(published, "SEARCHED_ENTRIES", 0)
    site.configure(room(800))
    fuse_at(site, *((at // 2, "hall", 700 + at) for at in range(8)))
    with site.client() as client:
        assert all_pages(client, "hall", limit=3) == site.published("results")
        part = all_pages(client, "hall", since=START + 1, until=START + 2)
    assert part == site.published("results")[2:6]


def test_a_fast_source_needs_no_stored_receipts(site):
    votes = {"hypotheses": ["car", "bus"], "ttl": 999, "sources": {"*": {"keep": "all"}}}
    site.configure({"vote": votes}, batch_size=50)
    sent = [report(id=number, mass={"car": 0.001}) for number in range(600)]
    site.fuse(*sent, sent[0], report(id="last", mass={"bus": 0.1}))
    last = site.published("results")[-1]
    with site.client() as client:
        assert client.explain("e", at=last.cause).result == last


def test_results_that_hang_on_a_sources_health_across_entities(site):
    """The camera goes wrong on track after track, and is left out from the middle of a batch on."""
    site.configure(batch_size=1000)
    claims = {"radar": "car", "lidar": "car", "camera": "bus"}
    site.fuse(
        *(
            report(f"track-{number}", source, mass={claim: 0.9})
            for number in range(80)
            for source, claim in claims.items()
        )
    )
    results = site.published("results")[2::3]
    assert (results[0].sources, results[-1].sources) == (3, 2)
    with site.client() as client:
        for result in results[0], results[-1]:
            explanation = client.explain(result.entity, at=result.cause)
            assert (explanation.result, explanation.notes) == (result, [])
            assert sum(part.left_out is None for part in explanation.parts) == result.sources


def test_compare_counts_entities_time_and_accuracy(site):
    site.configure(room(800))
    fuse_at(site, (0, "hall", 400), (0, "loft", 400), (20, "hall", 700), (50, "hall", 1200))
    site.run("truth", "hall", "empty", "--since", START)
    site.run("truth", "hall", "BUSY", "--since", START + 20, "--until", START + 80)
    period = "--since", START + 10, "--until", START + 90
    [found] = site.lines("compare", site.other(room(600)), *period, "--json")
    counts = ("entities", "entities_changed", "seconds", "seconds_changed", "seconds_with_truth")
    assert [found[name] for name in counts] == [2, 1, 160, 30, 80]
    move = {"frame": "room", "from": "empty", "to": "busy"}
    assert found["moves"] == [move | {"entities": 1, "seconds": 30}]
    assert found["examples"] == [
        move | {"entity": "hall", "since": START + 20, "until": START + 50}
    ]
    assert list(found["published"].values()) == [1, 40 / 80, (10 / 20 + 30 / 60) / 2, 0, 0]
    assert list(found["other"].values()) == [1, 70 / 80, (10 / 20 + 1) / 2, 0, 0]
    labelled = site.lines("export", "labelled", *period)
    assert [(one["time"] - START, one["value"], one["truth"]) for one in labelled] == [
        (10, 400, "empty"),
        (20, 700, "busy"),
        (50, 1200, "busy"),
        (80, 1200, "empty"),
    ]


def test_of_readings_with_one_time_the_last_is_labelled(site):
    site.configure(room(800))
    fuse_at(site, *((0, "hall", value) for value in range(400, 500)))
    site.run("truth", "hall", "empty", "--since", START + 1)
    assert [one["value"] for one in site.lines("export", "labelled")] == [499]


def test_a_truth_for_a_mistyped_entity_is_neither_fitted_nor_scored(site):
    site.configure({"room": ROOM | {"sources": ROOM["sources"] | {"camera": {"reliability": 0.5}}}})
    story = ((at, "hall", 400 + at % 7 + 600 * (at // 10 % 2)) for at in range(80))
    fuse_at(site, (-900, "loft", 400), *story)

    def truth(entity, name, at):
        return site.run("truth", entity, name, "--since", START + at, "--until", START + at + 10)

    def learned():
        score = site.run("evaluate", "--since", START, "--no-faults", "--json")
        return score, site.run("fit", "--since", START, "--accurate")

    for at in range(0, 80, 10):
        assert not truth("hall", "busy" if at % 20 else "empty", at).stderr
    before = learned()
    fitted = tomllib.loads(before[1].stdout)["frames"]["room"]
    assert (fitted["ttl"], fitted["sources"]["camera"]) == ("100s", {"reliability": 0.5})
    assert 'nothing is known of "hal"' in truth("hal", "busy", 0).stderr
    for earlier, later in zip(before, learned(), strict=True):
        assert later.stdout == earlier.stdout and 'left out truths of ["hal"]' in later.stderr
    assert not truth("loft", "busy", 0).stderr  # it has expired, which is a real abstention
    assert (
        site.run("evaluate", "--since", START, "--no-faults", "--json").stdout != before[0].stdout
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_of_reports_has_a_row_for_each_reading(site, suffix):
    door = {"model": {"kind": "states", "states": {"open": "busy"}}}
    site.configure({"room": ROOM | {"sources": ROOM["sources"] | {"door": door}}})
    site.fuse({"entity": "hall", "values": {"door": "open", "co2": 900}}, reading("hall", 100))
    path = site.folder / f"out.{suffix}"
    site.run("export", "reports", "--output", path)
    with open_database() as database:
        rows = database.execute(f"SELECT source, value, number FROM '{path}'").fetchall()
    assert rows == [("door", "open", None), ("co2", "900", 900), ("co2", "100", 100)]
    replayed = [(one["time"], one["belief"]) for one in site.lines("replay", path)]
    assert replayed[:2] == [(one.time, one.belief) for one in site.published("results")]
    assert len(site.lines("export", "reports")) == 2


@pytest.mark.parametrize("command", ["explain", "get", "mute", "unmute", "forget"])
def test_a_missing_frame_names_its_option(site, command):
    site.configure({"room": ROOM, "hall": ROOM})
    assert "--frame: missing; give one of" in site.run(command, "lab").stderr


def test_truths_resolve_as_painting_them_in_order_would():
    rng = random.Random(1)
    for _ in range(300):
        starts = [rng.randrange(12) for _ in range(rng.randint(1, 6))]
        truths = [
            (since, rng.choice([None, since + rng.randint(1, 5)]), str(index))
            for index, since in enumerate(starts)
        ]
        painted = {}
        for since, until, name in truths:
            later = [start for start, end, _ in truths if end is None and start > since]
            painted |= dict.fromkeys(range(since, until or min(later, default=20)), name)
        spans = resolve(truths)
        assert all(since < until <= OPEN_END_US for since, until, _ in spans)
        moments = [(at, name) for since, end, name in spans for at in range(since, min(end, 20))]
        assert moments == sorted(painted.items())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["truth", "e", "cra"], 'did you mean "car"'),
        (["truth", "e", "car|bus"], "not one hypothesis"),
        (["truth", "e", "car", "--until", "1h"], "give an earlier since"),
        (["export", "reports", "--since", "03:12"], "RFC 3339"),
        (["export", "reports", "--output", "a.xlsx"], ".parquet"),
        (["fit", "--since", "1h"], "dsfusion truth"),
    ],
)
def test_a_wrong_call_names_its_remedy(site, arguments, words):
    done = site.run(*arguments)
    assert done.exit_code == 2 and words in done.stderr


def test_every_form_of_a_time():
    now_us = START * 10**6
    forms = "2023-11-14T23:13:10+01:00", "10s", str(START - 10), START - 10.0, (START - 10) * 1000
    assert {parse_moment("at", form, now_us) for form in forms} == {now_us - 10**7}


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(1698539400, "2023-10-29 02:30:00"), (1698543000, "2023-10-29 02:30:00+01:00")],
)
def test_a_printed_time_is_read_as_the_same_moment(site, in_berlin, seconds, text):
    assert local_time(seconds) == text
    site.configure(room(800))
    fuse_at(site, (seconds - START - 5, "hall", 900))
    assert f"As of {text}" in site.run("explain", "hall", "--at", text).stdout
    period = "--since", "2023-10-29", "--until", text
    [truth] = site.lines("truth", "hall", "busy", *period, "--json")
    assert (truth["since"], truth["until"]) == (1698530400, seconds)
    path = site.folder / "reports.jsonl"
    path.write_text(json.dumps(reading("hall", 900) | {"time": seconds - 101}))
    assert site.lines("replay", path, "--changes", "--until", text)[-1]["status"] == "unknown"


def test_a_truth_of_a_mistyped_entity_suggests_the_name(site):
    site.configure(room(800))
    site.fuse(reading("hall", 900))
    assert 'did you mean "hall"?' in site.run("truth", "Hall", "busy").stderr


def test_names_stay_text_in_a_spreadsheet_and_a_data_frame(site):
    site.configure(room(800))
    names = ["=1+1", "@a", "-2", "007", "a'b\0\n"]
    site.fuse(*(reading(name, -5) for name in names))
    for suffix in ("csv", "parquet"):
        site.run("export", "reports", "--output", site.folder / f"out.{suffix}")
    with (site.folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["entity"] for row in rows] == ["'=1+1", "'@a", "'-2", "007", "a'b\0\n"]
    assert {row["value"] for row in rows} == {"-5"}
    with open_database() as database:
        table = database.read_parquet(str(site.folder / "out.parquet"))
        assert table.project("entity, number").fetchall() == [(name, -5) for name in names]
    assert len(site.lines("export", "reports", "--entity", "007")) == 1


def test_forget_removes_an_entity_from_answers_and_files(site):
    site.configure(room(800))
    fuse_at(site, (0, "secret", 700), (0, "hall", 700))  # both have expired
    site.run("truth", "secret", "busy")
    site.record()
    site.fuse(reading("secret", 900))
    assert site.run("forget", "secret").exit_code == 0
    site.fuse(reading("secret", 500))
    with site.client() as client:
        assert [result.decision for result in all_pages(client, "secret")] == ["empty"]
    with open_database() as database:
        query = "SELECT DISTINCT entity FROM read_parquet(?, union_by_name = true)"
        left = database.execute(query, [f"{site.root}/*/*.parquet"]).fetchall()
    assert set(left) == {("hall",), (None,)}
    assert [site.run("forget", "hall").exit_code for _ in range(2)] == [0, 1]


def test_a_time_before_all_history_gives_nothing(site):
    site.fuse(report())
    assert site.lines("export", "reports", "--until", "30000d") == []


def test_a_full_disk_under_an_export_is_not_blamed_on_history(site):
    site.fuse(*(report(noise=os.urandom(1000).hex()) for _ in range(50)))
    target = site.folder / "out.parquet"
    command = [*DSFUSION, "export", "reports", "-c", site.path, "-o", target]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", *command], capture_output=True, text=True
    )
    assert done.stderr == f"error: --output: {target}: File too large; name another\n"
    assert not target.exists()
