"""What `replay` prints of a table, and of the rows that it cannot take."""

import json
import sys

import pytest

from tests.support import cli
from workers.cli.refusals import Refusals

FRAME = """
[frames.{name}]
hypotheses = ["a", "b"]
ttl = "never"
results = "{results}"
sources."*".model = "label"
"""


@pytest.fixture
def replay(tmp_path):
    def replay(table, *arguments, **frames):
        tables = (FRAME.format(name=n, results=r) for n, r in (frames or {"f": "every"}).items())
        (tmp_path / "c.toml").write_text("".join(tables))
        return cli("replay", "-", "-c", tmp_path / "c.toml", *arguments, input=table)

    return replay


def test_a_row_with_too_many_cells_is_refused_in_plain_words(replay):
    done = replay("entity,source,value\ne,s,a\ne,s,a,b,c\ne,s,b\n", "--redis-url", "unused")
    assert (done.exit_code, len(done.stdout.splitlines())) == (1, 2)
    assert "line 3: bad_row: the row has 5 cells for 3 columns" in done.stderr


def test_a_long_table_taken_for_a_wide_one_gets_a_hint_and_a_log_gets_every_line(replay):
    done = replay("question,worker,answer\n" + "".join(f"{n},7,a\n" for n in range(30)))
    assert "give --source and --value" in done.stderr
    assert done.stderr.count(": unmapped_value: ") == 60
    assert "by reason: unmapped_value 60" in done.stderr


def test_a_terminal_gets_the_first_refusals_and_a_count(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    refusals = Refusals()
    for line in range(1, 101):
        refusals.add(line, "bad_value" if line % 4 else "bad_time", "why")
    refusals.summarise()
    *listed, more, counts = capsys.readouterr().err.splitlines()
    assert (len(listed), more[:11]) == (20, "and 80 more")
    assert counts == "by reason: bad_value 75, bad_time 25"


def test_a_frame_with_results_off_gives_its_changes(replay):
    rows = ["1,quiet,a", "2,loud,a", "3,quiet,a", "4,loud,a", "5,quiet,b"]
    table = "time,frame,value,entity,source\n" + "".join(f"{row},e,s\n" for row in rows)
    done = replay(table, quiet="off", loud="every")
    assert [json.loads(line)["time"] for line in done.stdout.splitlines()] == [1, 2, 4, 5]
