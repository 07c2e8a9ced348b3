"""What `fit` and `evaluate` make of several files, and of logs in which a source is the truth."""

import json

import numpy as np
import pytest

from fusion.errors import InputError
from fusion.fitting import events
from fusion.fitting.samples import UNLABELLED
from fusion.settings import FrameSettings
from workers.inputs.tables.labelled import read_labelled, samples_of_reports
from workers.inputs.tables.options import TableOptions

LOG = [
    (0, "pir", "off"),
    (100, "truth", "out"),
    (100, "lux", 3),
    (700, "truth", "in"),
    (710, "pir", "on"),
    (720, "lux", "unavailable"),
    (900, "truth", "unknown"),
    (1000, "lux", 250.5),
]


@pytest.fixture
def read(tmp_path):
    def read(*texts, target="truth", settings=None, **options):
        paths = [tmp_path / f"{index}.txt" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        names = list(map(str, paths))
        return read_labelled(names, target, TableOptions(**options), read.notes.append, settings)[1]

    read.notes = []
    return read


def table(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header.split(), *rows])


def json_lines(rows):
    reports = ({"entity": "e", "time": t, "source": s, "value": v} for t, s, v in rows)
    return "".join(json.dumps(report) + "\n" for report in reports)


def sent(samples):
    """(time, source, reading) for each reading. A withdrawal is None."""
    found = []
    for (row, index), reading in np.ndenumerate(samples.readings):
        source, time = samples.sources[index], samples.times[row]
        if not np.isnan(reading):
            states = samples.states.get(source)
            found.append((time, source, states[int(reading)] if states else reading))
        elif samples.withdrawn is not None and samples.withdrawn[row, index]:
            found.append((time, source, None))
    return found


def seconds_of_each_truth(samples):
    weights = samples.weights
    return {name: weights[samples.labels == i].sum() for i, name in enumerate(samples.hypotheses)}


LONG = "time source value"
FORMS = {
    "table": [table(LONG, LOG)],
    "by source": [table(LONG, sorted(LOG, key=lambda event: event[1]))],
    "newest first": [table(LONG, LOG[::-1])],
    "json": [json_lines(LOG) + '{"time": 5, "mute": {"source": "pir"}}'],
    "a file a period": [table(LONG, LOG[4:]), json_lines(LOG[:4]).replace('"e"', '""')],
    "a log and a table of truths": [
        table("time source state", [event for event in LOG if event[1] != "truth"]),
        table("time truth", [(time, value) for time, source, value in LOG if source == "truth"]),
    ],
    "a table of readings and one of truths": [
        "time,pir,lux\n0,off,\n100,,3\n710,on,NA\n720,,unavailable\n1000,,250.5\n",
        "time,truth\n100,out\n700,in\n900,unknown\n",
    ],
    "a file a source": [
        table(LONG, [event for event in LOG if event[1] == source])
        for source in ("truth", "pir", "lux")
    ],
}


@pytest.mark.parametrize("texts", FORMS.values(), ids=FORMS)
def test_a_log_becomes_rows_that_count_by_their_time(read, texts):
    samples = read(*texts)
    assert sent(samples) == [
        (0, "pir", "off"),
        (100, "lux", 3),
        (710, "pir", "on"),
        (720, "lux", None),
        (1000, "lux", 250.5),
    ]
    assert seconds_of_each_truth(samples) == pytest.approx({"in": 200, "out": 600})
    assert samples.entities is None
    assert read.notes == []


def test_a_row_that_names_the_target_is_not_the_header(read):
    rows = [
        (0, "truth", "a", 0),
        *((n, "x", n, n) for n in range(1, 300)),
        (300, "truth", "b", 300),
    ]
    samples = read("," + table("name reading time", rows), source="name")
    assert (samples.sources, samples.hypotheses) == (["x"], ["a", "b"])


def test_a_long_silence_gets_a_bounded_count_of_empty_rows(read):
    samples = read(table(LONG, [(0, "truth", "a"), (0, "x", 1.5), (10**9, "truth", "b")]))
    assert len(samples) == 9
    assert np.diff(samples.times) == pytest.approx(10**9 / 8)


def test_each_entity_has_its_own_truth(read):
    rows = [(0, "a", "truth", "in"), (5, "b", "x", 1), (6, "a", "x", 2), (9, "b", "truth", "out")]
    samples = read(table("time entity source value", rows))
    labels = samples.labels[~np.isnan(samples.readings[:, 0])]
    assert labels.tolist() == [UNLABELLED, 0]


def test_reports_with_several_values_need_no_file():
    reports = [
        {"entity": 1, "time": 10, "values": {"pir": True, "lux": 3}},
        {"entity": 1, "time": 0, "source": "t", "value": "in"},
        {"entity": 1, "time": 30, "source": "t", "value": None},
        {"entity": 1, "time": 30, "source": "t", "value": "out"},
        {"entity": 1, "time": 70, "source": "t", "value": None},
    ]
    samples = samples_of_reports(enumerate(json.dumps(r).encode() for r in reports), "t", print)
    assert sent(samples) == [(10, "pir", "true"), (10, "lux", 3)]
    assert seconds_of_each_truth(samples) == pytest.approx({"in": 30, "out": 40})


def test_a_log_with_no_times_has_a_row_for_each_entity_and_may_have_a_column_of_truths(read):
    rows = [("p", "ann", "cat", "cat"), ("q", "ann", "dog", "dog"), ("p", "bo", "dog", "")]
    samples = read(table("entity source value truth", rows))
    assert (samples.times, samples.labels.tolist()) == (None, [0, 1])
    np.testing.assert_equal(samples.readings, [[0, 0], [1, np.nan]])


def test_sources_are_left_out_by_a_glob_or_for_want_of_a_model(read):
    assert read(table(LONG, LOG), ignore=("L*",)).sources == ["pir"]
    model = {"kind": "states", "states": {"01": "in", "unknown": "out"}}
    settings = FrameSettings(hypotheses=["in", "out"], ttl=1, sources={"k": {"model": model}})
    samples = read(table(LONG, [*LOG, (1, "k", "01"), (2, "k", "unknown")]), settings=settings)
    assert sent(samples) == [(1, "k", "01"), (2, "k", "unknown")]
    assert '["pir","lux"]' in read.notes[0].replace(" ", "")


def test_files_may_order_spell_and_lack_columns(read):
    samples = read("a,Door,truth\n1.5,0,x\n2.5,1,y\n", "TRUTH,b,door\nY,7,ajar\n")
    assert (samples.sources, samples.labels.tolist()) == (["a", "Door", "b"], [0, 1, 1])
    assert samples.states == {"Door": ["0", "1", "ajar"]}
    np.testing.assert_equal(samples.readings, [[1.5, 0, np.nan], [2.5, 1, np.nan], [np.nan, 2, 7]])


def recording(times):
    return table("time x truth", [(time, time % 7 + 0.5, "ab"[time % 2]) for time in times])


@pytest.mark.parametrize(
    ("files", "sizes"),
    [
        ([range(30), range(20)], [20, 30]),
        ([range(30), range(25, 45)], [20, 30]),
        ([[*range(30), *range(20), *range(40)]], [20, 30, 40]),
        ([range(30), range(10**7, 10**7 + 20)], [20, 30]),
        ([range(30, 50), range(30)], [50]),
        ([[*range(30, 50), *range(30)]], [50]),
        ([[*range(1, 30), 0, *range(30, 50)]], [50]),
        ([range(50, 0, -1)], [50]),
    ],
)
def test_recordings_that_overlap_or_start_again_are_separate_entities(read, files, sizes):
    samples = read(*map(recording, files))
    entities = [0] * len(samples) if samples.entities is None else samples.entities
    assert sorted(np.unique(entities, return_counts=True)[1]) == sizes
    assert len(read.notes) == (len(sizes) > 1)
    assert (np.diff(samples.times) >= 0).all()


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([table(LONG, LOG).replace("truth", "truths")], 'did you mean "truths"'),
        ([recording(range(4)), "x,truth\n1,a\n"], "1.txt does not"),
        ([table(LONG + " room", [(*event, event[0]) for event in LOG])], "--as-entity"),
        (
            [table(LONG, LOG), table(LONG, [(n, "t", n or "ERR") for n in range(20)])],
            '1.txt, line 2: "t" is "ERR"',
        ),
        ([json_lines(LOG) + '{"source": "cam", "mass": {}}'], 'line 9: "cam" sends no `value`'),
        ([json_lines(LOG) + "{oops"], "line 9: JSON is malformed"),
    ],
)
def test_files_that_cannot_be_fitted_name_the_cause(read, texts, message):
    with pytest.raises(InputError, match=message):
        read(*texts)


def test_a_log_too_large_for_memory_is_refused(read, monkeypatch):
    monkeypatch.setattr(events, "MAX_CELLS", 10)
    with pytest.raises(InputError, match="--ignore"):
        read(table(LONG, LOG))
