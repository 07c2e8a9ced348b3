"""Files as databases, dashboards and loggers export them, through each command that reads one."""

import gzip
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import openpyxl
import pytest

from tests.support import cli
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.options import TableOptions
from workers.sql import open_database

CONFIG = """
[frames.shed]
hypotheses = ["busy", "idle"]
ttl = "2h"
sources.power.model = { kind = "sigmoid", threshold = 500, scale = 20, above = "busy" }
sources."Door-*".model = { kind = "states", states = { open = "busy", shut = "idle" } }
"""
T = 1_799_832_600
A, B = "2027-01-13T09:30:00Z", "2027-01-13T09:40:00Z"
EXPECTED = [(T, "idle"), (T + 600, "busy")]


def wide(header, first, second):
    return f"{header},power,state\n{first},120,idle\n{second},950,busy\n"


CLEAN = wide("time", A, B)
NAIVE = "2027-01-13 04:30:00", "2027-01-13 04:40:00"
FLUX = "#group,false,false,true,false\n#datatype,string,long\n#default,_result,,\n"
FLUX += ",result,table,_start,_time,power,state\n"
EXPORTS = {
    "bounds of a query": wide("_start,_time", f"{A},{A}", f"{A},{B}"),
    "a date that never changes": wide("exported,seen", f"{A},{A}", f"{A},{B}"),
    "the same time twice": wide("changed,updated", f"{A},{A}", f"{B},{B}"),
    "annotated": f"{FLUX},,0,{A},{A},120,idle\n\n{FLUX},,1,{A},{B},950,busy\n",
    "unnamed index": wide("", A, B),
    "nanoseconds": wide("time", T * 10**9, (T + 600) * 10**9),
    "microseconds by another name": wide("created_at", T * 10**6, (T + 600) * 10**6),
    "offset in the header": wide('"Date Time, GMT-05:00"', *NAIVE),
    "zone in the header": wide("Time (America/New_York)", *NAIVE),
    "logger": "TOA5,Shed,CR300,7,Std.1,CPU:a,9,Ten\n"
    + CLEAN.replace("\n", "\nTS,W,\n,Avg,Smp\n", 1),
    "undefined": CLEAN + f"{T + 700},undefined,\n",
    "units": CLEAN.replace("120", "120 W").replace("950", "950.0W"),
}


@pytest.fixture(autouse=True)
def _beside_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dsfusion.toml").write_text(CONFIG)


def decisions(done):
    return [(line["time"], line["decision"]) for line in map(json.loads, done.stdout.splitlines())]


def replay(text, *options):
    return cli("replay", "-", *options, input=text)


def labelled(path, **options):
    return read_labelled(str(path), "state", TableOptions(**options), lambda note: None)[1]


def assert_read_as_clean(path, *options):
    done = cli("replay", path, *options)
    assert (done.exit_code, decisions(done)) == (0, EXPECTED), done.stderr
    samples = labelled(path, sheet=options[1] if options else None)
    assert samples.times[:2].tolist() == [T, T + 600]
    assert samples.only(["power"]).readings[:2, 0].tolist() == [120, 950]


@pytest.mark.parametrize("text", EXPORTS.values(), ids=EXPORTS)
def test_an_export_is_read_as_the_clean_table(tmp_path, text):
    (tmp_path / "t.dat").write_text(text)
    assert_read_as_clean("t.dat")


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("unnamed index", 'times are from the column "1"'),
        ("zone in the header", "are in America/New_York"),
        ("logger", "skipped the units"),
        ("units", '"power" is read as numbers in "W"'),
    ],
)
def test_a_choice_is_said_once(name, note):
    assert replay(EXPORTS[name]).stderr.count(note) == 1


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            wide("sent,received", f"{A},{T}", f"{B},{T}").replace(str(T), B, 1).replace(str(T), A),
            (),
            "--time",
        ),
        (wide("Time (CST)", *NAIVE), (), "--timezone"),
        (wide("time_utc", *NAIVE), ("--timezone", "Asia/Tokyo"), "leave out the option"),
        (CLEAN + f"time,state,power\n{B},busy,950\n", (), "line 4: another table"),
        (CLEAN.replace("120", "120 W").replace("950", "1.2 kW"), (), "ambiguous"),
        (CLEAN.replace("950", "1.20 K"), (), "a unit or a multiplier"),
        (
            wide("time", "2026-10-25 02:40", "2026-10-25 02:10")
            + "2026-10-25 02:20,1,idle\n" * 2
            + "2026-10-25 03:20,1,idle\n",
            (),
            "comes twice",
        ),
    ],
)
def test_what_is_ambiguous_is_not_guessed(text, options, cause):
    for command in (["replay"], ["fit", "--target", "state"], ["evaluate", "--target", "state"]):
        done = cli(*command, "-", *options, input=text)
        assert done.exit_code != 0
        assert cause in done.stderr


@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("separator", [" ", ","])
def test_an_hour_that_comes_twice_is_told_apart_by_order(tmp_path, minutes, direction, separator):
    start = datetime(2026, 11, 1, 2, tzinfo=UTC)
    moments = [start + timedelta(minutes=step) for step in range(0, 480, minutes)]
    clocks = [moment.astimezone(ZoneInfo("America/Chicago")) for moment in moments]
    rows = [
        f"{clock:%Y-%m-%d}{separator}{clock:%H:%M},{entity},{index}.5,{index % 2}\n"
        for index, clock in enumerate(clocks)
        for entity in "ab"
    ]
    text = f"date{separator}time,entity,power,state\n" + "".join(rows[::direction])
    (tmp_path / "t.csv").write_text(text)
    expected = sorted(2 * [moment.timestamp() for moment in moments])
    done = cli("replay", "t.csv", "--timezone", "America/Chicago")
    assert [time for time, _ in decisions(done)] == expected
    samples = labelled("t.csv", timezone="America/Chicago")
    assert samples.times.tolist() == expected
    assert samples.readings[::2, 0].tolist() == [index + 0.5 for index in range(len(moments))]


@pytest.mark.parametrize(
    ("text", "times"),
    [(wide("time", "23:55", "00:05"), [86100, 86700]), (wide("Time (ms)", 500, 2500), [0.5, 2.5])],
)
def test_times_with_no_date(text, times):
    assert [time for time, _ in decisions(replay(text))] == times


@pytest.mark.parametrize("column", ["DOOR-BACK", "door back", "Door_Back"])
def test_a_glob_matches_a_column_in_any_spelling(column):
    assert decisions(replay(f"time,{column}\n{A},open\n")) == [(T, "busy")]
    assert decisions(replay(f"time,source,value\n{A},{column},open\n")) == [(T, "busy")]


def test_an_id_that_numbers_the_device_drops_no_reading():
    rows = f"{T},e,7,power,120\n{T + 600},e,7,power,950\n"
    assert decisions(replay("time,entity,id,source,value\n" + rows)) == EXPECTED


def test_a_log_is_replayed_without_its_truth():
    rows = [("power", 120, A), ("truth", "idle", A), ("power", 950, B), ("truth", "busy", B)]
    table = "entity_id,state,last_changed,last_updated\n"
    table += "".join(f"{source},{value},{time},{A}\n" for source, value, time in rows)
    done = replay(table, "--source", "entity_id")
    assert (done.exit_code, decisions(done)) == (0, EXPECTED)
    assert 'left out ["truth"]' in done.stderr
    reports = [{"entity": "e", "source": s, "value": v, "time": t} for s, v, t in rows]
    done = replay("\n".join(map(json.dumps, reports)), "--ignore", "truth")
    assert (done.exit_code, decisions(done)) == (0, EXPECTED)
    assert "none of the sources" in replay("source,value\nx,1\n").stderr


def test_exported_reports_are_read_whole_after_a_spreadsheet_has_saved_them():
    lines = reports_at(("power", A, 120), ("truth", A, "idle"), ("power", B, 950))
    rows = (f'applied;e;{A};"' + line.replace('"', '""') + '";x\n' for line in lines)
    text = "Shed, January\n\nOutcome;Entity;Arrived;Report;Source\n" + "".join(rows)
    done = replay(text, "--ignore", "truth")
    assert (done.exit_code, decisions(done)) == (0, EXPECTED)


def reports_at(*senders):
    reports = ({"entity": "e", "source": s, "time": t, "value": v} for s, t, v in senders)
    return list(map(json.dumps, reports))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines_take_any_line_end(tmp_path, end, encoding):
    text = end.join(reports_at(("power", A, 120), ("power", B, 950)))
    (tmp_path / "r.gz").write_bytes(gzip.compress(text.encode(encoding)))
    assert decisions(cli("replay", "r.gz", "--encoding", encoding)) == EXPECTED


def test_replay_points_out_a_clock_that_is_decades_off():
    lines = reports_at(("power", A, 120), ("Door-1", 12, "open"), ("power", B, 950))
    assert 'the clock of ["Door-1"] is 57 years' in replay("\n".join(lines)).stderr


@pytest.mark.parametrize(
    ("gaps", "is_noted"), [([7200] * 3, True), ([3000] * 3, False), ([60, 9000, 30000], False)]
)
def test_replay_points_out_a_ttl_that_ends_before_the_next_report(gaps, is_noted):
    lines = reports_at(*(("power", T + sum(gaps[:count]), 120) for count in range(4)))
    assert ("no longer than the sending period" in replay("\n".join(lines)).stderr) == is_noted


def test_reports_far_out_of_order_keep_their_line_numbers(tmp_path):
    (tmp_path / "dsfusion.toml").write_text(CONFIG + "[worker]\nbatch_size = 2\n")
    times = [*range(0, 600, 2), *range(1, 600, 2)]
    done = replay("\n".join(reports_at(*(("power", T + time, 120) for time in times))))
    causes = [json.loads(line)["cause"] for line in done.stdout.splitlines()]
    assert [times[cause - 1] for cause in causes] == list(range(600))


def test_gzip(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    (tmp_path / "t.csv.gz").write_bytes(packed)
    assert_read_as_clean("t.csv.gz")
    assert "damaged" in replay(packed[:-9]).stderr


def test_parquet(tmp_path):
    rows = f"('{A}'::TIMESTAMPTZ, 120::FLOAT, 'idle'), ('{B}', 950, 'busy')"
    with open_database() as database:
        database.sql(f"FROM (VALUES {rows}) t(__index_level_0__, power, state)").to_parquet("p")
        long = f"SELECT {T} AS time, 'e' entity, 's' source, MAP {{'idle': 0.9}} mass"
        database.sql(long).to_parquet("long.parquet")
    (tmp_path / "p").rename("t[1].parquet")
    assert_read_as_clean("t[1].parquet")
    assert decisions(replay((tmp_path / "long.parquet").read_bytes())) == EXPECTED[:1]
    assert "cannot be read as Parquet" in replay(b"PAR1 and no more").stderr


def test_a_workbook():
    workbook = openpyxl.Workbook()
    rows = [["time", "power", "state"], [datetime(2027, 1, 13, 9, 30), 120, "idle"]]
    for row in [["Shed log"], [], *rows, [datetime(2027, 1, 13, 9, 40), 950.0, "busy"]]:
        workbook.active.append(row)
    notes = workbook.create_sheet("Notes", 0)
    notes.append(["A remark"])
    workbook.save("t.xlsx")
    assert_read_as_clean("t.xlsx")
    assert '"cause":4' in cli("replay", "t.xlsx").stdout
    notes.append(["calibrated", "May"])
    workbook.save("t.xlsx")
    assert "name one with --sheet" in cli("replay", "t.xlsx").stderr
    assert_read_as_clean("t.xlsx", "--sheet", "Sheet")
    assert "cannot be read as a workbook" in replay(b"PK\x03\x04 and no more").stderr
