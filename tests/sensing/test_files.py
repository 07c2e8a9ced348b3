"""Files as people save them give the same reports and samples as clean ones."""

import json

import numpy as np
import pytest

from fusion.errors import InputError
from fusion.settings import FrameSettings
from tests.sensing.scenes import VEHICLES
from workers.inputs.files import read_reports
from workers.inputs.tables.labelled import read_labelled
from workers.inputs.tables.opening import BadRow
from workers.inputs.tables.options import TableOptions

HEADER = "time,co2,door,state\n"
BODY = "2027-01-13 09:30:00,1412.5,open,busy\n2027-01-14 09:30:00,,shut,idle\n"
CLEAN = HEADER + BODY
TIMES = [1_799_832_600, 1_799_919_000]

SAVED = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";").replace("1412.5", "1.412,5"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "thousands": CLEAN.replace("1412.5", '"1,412.5"'),
    "row names": HEADER + "".join(f'"{n}",{row}\n' for n, row in enumerate(BODY.splitlines())),
    "pandas index": f",{HEADER}"
    + "".join(f"{n},{row}\n" for n, row in enumerate(BODY.splitlines())),
    "trailing separators": HEADER + BODY.replace("\n", ",\n"),
    "title and blank rows": "Office log,,,\nExported:,2027-02-01\n\n" + CLEAN + ",,,\n \n",
    "comment": HEADER + "# calibrated, twice\n" + BODY,
    "joined files": HEADER + BODY.replace("\n", "\n" + HEADER, 1),
    "joined files with marks": HEADER + BODY.replace("\n", "\n\ufeff" + HEADER, 1),
    "question mark": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "offset": CLEAN.replace(" 09:30:00", "T10:30:00+01:00"),
    "day first": CLEAN.replace("2027-01-13", "13/01/2027").replace("2027-01-14", "14/01/2027"),
    "month first": CLEAN.replace("2027-01-13", "1/13/27").replace("2027-01-14", "1/14/27"),
    "month name": CLEAN.replace("2027-01-13", "13 Jan 2027"),
    "date and time apart": "Date," + HEADER + BODY.replace(" ", ","),
    "compact": CLEAN.replace("2027-01-", "202701").replace(" 09:30:00", "093000"),
    "milliseconds": HEADER + f"{TIMES[0]}000,1412.5,open,busy\n{TIMES[1]}000,,shut,idle\n",
}


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def reports(path, frames=None, **options):
    return [
        json.loads(data) for _, data in read_reports(path, frames, table=TableOptions(**options))
    ]


def labelled(path, target="state", **options):
    return read_labelled(path, target, TableOptions(**options), lambda note: None)[1]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_wide_table_however_saved(save, text):
    assert reports(save(text), ignore=("state",), as_entity="room") == [
        {"entity": "room", "time": TIMES[0], "values": {"co2": "1412.5", "door": "open"}},
        {"entity": "room", "time": TIMES[1], "values": {"door": "shut"}},
    ]
    samples = labelled(save(text))
    assert (samples.sources, samples.hypotheses) == (["co2", "door"], ["busy", "idle"])
    assert samples.times.tolist() == TIMES
    np.testing.assert_equal(samples.readings, [[1412.5, 0], [np.nan, 1]])


def test_without_a_header_columns_are_numbered_and_each_row_is_an_entity(save):
    path = save("1,5;?;a\n2,5;7;b\n")
    assert [(r["entity"], r["values"]) for r in reports(path, ignore=("-1",))] == [
        ("1", {"1": "1.5"}),
        ("2", {"1": "2.5", "2": "7"}),
    ]
    assert labelled(path, "-1").labels.tolist() == [0, 1]


LEVELS = {
    "f": FrameSettings(
        hypotheses=["high", "low"],
        ttl=1,
        sources={"*": {"model": {"kind": "sigmoid", "threshold": 0, "scale": 1, "above": "high"}}},
    )
}


@pytest.mark.parametrize(
    ("text", "first"), [("a,b\n1.412,2\n", 1.412), ("a;b\n1.412;2,0\n", 1412)], ids=".,"
)
def test_a_cell_is_a_number_where_its_model_reads_one_and_an_empty_row_is_no_report(
    save, text, first
):
    rest = "NaN|inf\n?|NA\nunavailable|-1e3\n".replace("|", text[1])
    assert [report["values"] for report in reports(save(text + rest), LEVELS)] == [
        {"a": first, "b": 2},
        {"b": "inf"},
        {"a": "unavailable", "b": -1000},
    ]


def test_a_row_of_numbers_keeps_its_names_and_numbers_that_json_would_not_take(save):
    text = '"%s ""a""",b\n1.5,-2\n007,+5\n.5,1e999\n"1,234.5",3\n,4\n'
    assert [report["values"] for report in reports(save(text), LEVELS)] == [
        {'%s "a"': 1.5, "b": -2},
        {'%s "a"': 7, "b": 5},
        {'%s "a"': 0.5, "b": "1e999"},
        {'%s "a"': "1234.5", "b": 3},
        {"b": 4},
    ]


@pytest.mark.parametrize(("limit", "most"), [("MAX_READINGS", 3), ("_MAX_ROW_BYTES", 50)])
def test_a_row_past_the_limits_of_one_report_loses_no_reading(save, monkeypatch, limit, most):
    monkeypatch.setattr(f"workers.inputs.tables.reports.{limit}", most)
    assert [report["values"] for report in reports(save("a,b,c,d\n1,2,3,4\n"))] == [
        {"a": "1", "b": "2"},
        {"c": "3", "d": "4"},
    ]


def test_a_header_of_numbers_is_known_by_its_target(save):
    assert labelled(save("0,1,2,state\n5,6,7,0\n6,7,8,1\n")).sources == ["0", "1", "2"]


def test_columns_meet_their_sources_in_any_case_and_others_are_noted(save):
    frames = {
        "f": FrameSettings(hypotheses=VEHICLES, ttl=1, sources={"front_cam": {"model": "label"}})
    }
    notes = []
    lines = list(read_reports(save("Front Cam,truth\ncar,bus\n"), frames, note=notes.append))
    assert lines == [(2, b'{"entity":"1","values":{"front_cam":"car"}}')]
    assert '["truth"]' in notes[0]


@pytest.mark.parametrize(
    ("columns", "cells", "evidence"),
    [
        ("value", "007", {"value": "007"}),
        ("value", "", {"value": None}),
        ("Label,Confidence", "car,0.8", {"value": ["car", 0.8]}),
        ("mass", '"{""car"": 0.5}"', {"mass": {"car": 0.5}}),
        ("car,truck|bus,bus", "0.5,0.2,", {"mass": {"car": 0.5, "truck|bus": 0.2}}),
    ],
)
def test_a_long_table_has_a_report_a_row(save, columns, cells, evidence):
    frames = {"f": FrameSettings(hypotheses=VEHICLES, ttl=1)}
    path = save(f"Entity,Source,{columns}\n01,radar,{cells}\n")
    assert reports(path, frames) == [{"entity": "01", "source": "radar"} | evidence]


def test_options_name_what_the_file_does_not_say(save):
    path = save("at,room,who,said\n01/02/2027 01:00,é,a,1\n", encoding="cp1252")
    options = {"entity": "room", "source": "who", "value": "said", "encoding": "cp1252"}
    (report,) = reports(path, day_first=True, timezone="Europe/Paris", **options)
    assert report == {"entity": "é", "time": 1_801_440_000, "source": "a", "value": "1"}


def test_a_bad_row_is_passed_on_to_be_rejected_and_the_rest_goes_on(save):
    path = save("time,source,value\n1,a,1\nsoon,a,2\n3,a,3,4,5\n4,a,4\n5,a,5\n")
    found = [data for _, data in read_reports(path)]
    assert json.loads(found[1])["time"] == "soon"
    assert isinstance(found[2], BadRow)
    assert json.loads(found[3])["value"] == "4"


@pytest.mark.parametrize("column", ["entity_id", "id"])
def test_a_long_table_never_merges_what_may_be_its_entities(save, column):
    path = save(f"{column},source,value\nx,a,1\ny,a,2\n")
    with pytest.raises(InputError, match=r"--entity.*--as-entity"):
        reports(path)
    assert [report["entity"] for report in reports(path, entity=column)] == ["x", "y"]
    assert [report["entity"] for report in reports(path, as_entity="z")] == ["z", "z"]


def test_dates_of_eight_digits_are_not_seconds(save):
    path = save("time,a,state\n20240101,1,x\n20240102,2,y\n")
    assert labelled(path).times.tolist() == [1_704_067_200, 1_704_153_600]
    assert reports(path)[0]["time"] == 1_704_067_200


def test_a_minus_beside_a_plus_is_a_value(save):
    samples = labelled(save("test,state\n+,+\n-,-\n?,-\n+,?\n"))
    assert (samples.hypotheses, samples.states) == (["+", "-"], {"test": ["+", "-"]})
    assert samples.labels.tolist() == [0, 1, 1]


def test_what_a_config_declares_is_no_gap(save):
    model = {"kind": "states", "states": {"NA": "NA", "-": "EU", "1": "EU"}}
    settings = FrameSettings(hypotheses=["NA", "EU"], ttl=1, sources={"s": {"model": model}})
    wide = save("s,state\nNA,NA\n-,EU\n?,EU\n1,EU\n")
    assert [report["values"]["s"] for report in reports(wide, {"f": settings})] == ["NA", "-", "1"]
    _, samples = read_labelled(wide, "state", TableOptions(), lambda note: None, settings)
    assert (samples.states, samples.labels.tolist()) == ({"s": ["NA", "-", "1"]}, [0, 1, 1, 1])
    long = save("source,value\ns,NA\ns,?\nother,NA\n")
    assert [report["value"] for report in reports(long, {"f": settings})] == ["NA", None, None]


ROWS = np.arange(60)
SCATTERED = np.random.default_rng(0).permutation(60)


@pytest.mark.parametrize(
    ("name", "column", "option"),
    [
        ("n", ROWS + 1, "--ignore"),
        ("ts", TIMES[0] + 60.5 * (ROWS // 2), "--time"),
        ("ms", 1000 * (TIMES[0] - ROWS), "--time"),
        ("patientId", SCATTERED, "--ignore"),
        ("1", 1_000_000 + 977 * SCATTERED, "--ignore"),
        ("1", 101_000 + 7 * SCATTERED, None),
        ("bytes", 1_000_000 + 977 * SCATTERED, None),
        ("humid", SCATTERED, None),
        ("air quality index", SCATTERED, None),
        ("warming", 20 + ROWS / 8, None),
    ],
)
def test_fit_leaves_out_row_numbers_ids_and_times_but_no_sensor(save, name, column, option):
    body = "".join(f"{cell},{n % 7},{'xy'[n % 2]}\n" for n, cell in enumerate(column))
    notes = []
    _, samples = read_labelled(
        save(f"{name},a,state\n{body}"), "state", TableOptions(), notes.append
    )
    assert samples.sources == (["a"] if option else [name, "a"])
    assert [option in note for note in notes] == [True] * bool(option)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("", "utf-8", "has no rows"),
        (HEADER, "utf-8", "a header but no rows"),
        (CLEAN, "utf-16", "--encoding"),
        (CLEAN.replace("open", "öppen"), "cp1252", "--encoding"),
        (CLEAN.replace("2027-01-13", "01/02/2027"), "utf-8", "--day-first"),
        (CLEAN.replace(":00,", ":00 CST,"), "utf-8", 'line 2: "time"'),
        ("time,a,state\n46398.35,1,x\n46398.4,2,y\n", "utf-8", "count of days"),
        ("a,state\n" + "1.5,x\n2.5,y\n" * 15000 + "#DIV/0!,x\n", "utf-8", 'line 30002: "a"'),
        (
            "a,state\n" + "".join(f"{n}.5 °{'CF'[n % 2]},{n % 2}\n" for n in range(20)),
            "utf-8",
            'line 3: "a"',
        ),
        ("a,state\n1.5,x\n2.5,y\n#DIV/0!,x\n3.5,y\n", "utf-8", 'line 4: "a"'),
        ("a,a,state\n1,2,x\n", "utf-8", 'two columns are named "a"'),
        ("a,state\n1,x\n2,y\n3,x,4,5\n", "utf-8", "line 4: the row has 4 cells"),
        ("a,state\n" + "1,x\n" * 2000 + '2,"y\n3,x\n', "utf-8", "a quote left open"),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_that_cannot_be_read_safely_names_the_cause(save, text, encoding, message):
    with pytest.raises(InputError) as error:
        labelled(save(text, encoding=encoding))
    assert message in str(error.value)


def test_rows_are_put_in_order_and_spellings_of_one_value_are_merged(save):
    samples = labelled(save("time,door,state\n3,OPEN,1.0\n1,open ,1\n2,shut,0\n4,shut,\n"))
    assert (samples.hypotheses, samples.states) == (["0", "1"], {"door": ["OPEN", "shut"]})
    assert (samples.labels.tolist(), samples.readings[:, 0].tolist()) == (
        [1, 0, 1, -1],
        [0, 1, 0, 1],
    )


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (
            '\ufeff{"a":1}\r\n\r\n  \nnot json\n{"a":2}',
            [(1, b'{"a":1}'), (4, b"not json"), (5, b'{"a":2}')],
        ),
        ('[\n  {"a":1},\n  {"a":2}\n]\n', [(1, b'{"a":1}'), (2, b'{"a":2}')]),
        ('{\n  "a":1\n}\n', [(1, b'{\n"a":1\n}')]),
        ('[1]\n{"a":1}\n', [(1, b"[1]"), (2, b'{"a":1}')]),
        ('oops\n{"a":1}\n', [(1, b"oops"), (2, b'{"a":1}')]),
        ("", []),
    ],
)
def test_json_keeps_its_line_numbers_and_its_bad_lines(save, text, lines):
    assert list(read_reports(save(text))) == lines


def test_a_frame_goes_only_to_reports_that_name_none(save):
    lines = read_reports(save('{"a":1}\n{"frame":"own"}\n{}\n'), frame="given")
    assert [json.loads(data).get("frame") for _, data in lines] == ["given", "own", None]
