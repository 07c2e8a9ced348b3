"""What all commands share, and those that need no Redis."""

import json
import subprocess
import sys

import pytest
from rich.cells import cell_len

from tests.support import DSFUSION, VEHICLE, cli, write_config
from workers.cli import COMMANDS, output
from workers.local.server import free_port

NAMES = [name for section in COMMANDS.values() for name in section]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from workers.cli import main; main(['--help'], standalone_mode=False)", "redis pydantic"),
        ("from workers import Client, AsyncClient", "rich click"),
        (
            "from workers.cli.commands import publish, watch, check",
            "",
        ),
    ],
)
def test_nothing_heavy_is_loaded(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "workers" in loaded
    assert not {"numba", "numpy", *unwanted.split()} & set(loaded)


@pytest.mark.parametrize("name", NAMES)
def test_every_command_takes_a_config(name):
    assert cli(name, "--config", "any.toml", "--help").exit_code == 0


@pytest.mark.parametrize(
    "call", ["get t", "explain t", "status", "watch", "sources", "rejected", "publish -", "demo"]
)
def test_no_redis_gives_one_message(call):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    outcome = cli(*call.split(), "--redis-url", url, input="")
    assert outcome.exit_code == 2
    [message] = outcome.stderr.splitlines()
    assert "cannot be reached" in message
    assert "hunter2" not in outcome.output


def test_a_misspelt_command_gets_a_suggestion():
    outcome = cli("publsh")
    assert (outcome.exit_code, 'did you mean "publish"?' in outcome.stderr) == (2, True)


def test_init_writes_a_config_that_checks_and_never_replaces_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "`dsfusion init` writes a config" in cli("check").stderr
    assert cli("init").exit_code == 0
    checked = cli("check")
    assert (checked.exit_code, checked.stderr) == (0, "")
    assert "vehicle: car, truck, bus" in checked.stdout
    (tmp_path / "dsfusion.toml").write_text("mine")
    assert cli("init").exit_code == 2
    assert (tmp_path / "dsfusion.toml").read_text() == "mine"


def test_check_names_the_field_at_fault(tmp_path):
    path = write_config(tmp_path / "c.toml", VEHICLE + "rul = 'yager'")
    outcome = cli("check", env={"DSFUSION_CONFIG": str(path)})
    assert outcome.exit_code == 2
    assert 'frames.vehicle: "rul" is not a setting; did you mean "rule"?' in outcome.stderr


def test_a_control_code_in_a_config_is_shown_as_text(tmp_path):
    path = write_config(tmp_path / "c.toml", VEHICLE + 'sources."\\u001b[2J".reliability = 7')
    assert r"sources.\x1b[2J.reliability: 7" in cli("check", "-c", path).stderr


def test_check_masks_secrets_and_points_out_a_useless_model(tmp_path):
    door = """
    [frames.vehicle.sources.door.model]
    kind = "states"
    states = { on = { car = 0.5 }, off = { car = 0.5 } }
    """
    path = write_config(tmp_path / "c.toml", VEHICLE + door, url="redis://me:hunter2@db")
    for_people, for_programs = cli("check", "-c", path), cli("check", "-c", path, "--json")
    assert "hunter2" not in for_people.output + for_programs.output
    assert 'source "door" of frame "vehicle" carries no information' in for_people.stderr
    assert len(json.loads(for_programs.stdout)["warnings"]) == 1


def test_replay_sorts_by_time_and_reports_bad_lines(tmp_path):
    path = write_config(tmp_path / "c.toml")
    lines = [
        '{"entity": "t", "source": "a", "time": 20, "mass": {"bus": 0.9}}',
        '{"entity": "t", "source": "a", "time": 10, "mass": {"car": 0.9}}',
        '{"entity": "t", "source": "a", "mass": {"cra": 0.9}}',
    ]
    outcome = cli("replay", "-", "-c", path, "--until", 9999, input="\n".join(lines))
    results = [json.loads(line) for line in outcome.stdout.splitlines()]
    assert [(result["cause"], result["decision"]) for result in results] == [
        (2, "car"),
        (1, "bus"),
        (None, None),
    ]
    assert outcome.stderr.startswith("line 3: unknown_hypothesis: ")
    assert outcome.exit_code == 1


def test_a_closed_pipe_is_no_error(tmp_path):
    command = [*DSFUSION, "check", "-c", write_config(tmp_path / "c.toml")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_long_table_is_aligned_and_cut_nowhere(capsys):
    rows = [["é🚌\x1b" if at else "x" * 300, at] for at in range(output.MAX_WRAPPED_ROWS + 1)]
    output.display(output.table(["name", ">count"], rows))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split() for line in lines[1:]] == [[output.plain(a), str(b)] for a, b in rows]
    assert {cell_len(line.rstrip()) for line in lines} == {307}
