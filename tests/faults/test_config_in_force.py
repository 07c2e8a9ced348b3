"""What a reload refuses and reports, and which config is in force after a restart."""

import json
import logging

import pytest

from tests.support import cli, drain, send
from workers.admin import reload as reload_command
from workers.config import load_config
from workers.daemon.config_changes import MAX_LINES
from workers.storage.in_force import read_stored

COLD = """
[frames.cold]
hypotheses = ["ok", "warm"]
ttl = "never"
sources.temp.model = { kind = "sigmoid", threshold = -12, scale = 1, above = "warm" }
sources."door-*".model = { kind = "states", states = { open = "warm", closed = "*" } }
sources.spare = { model = "label", ttl = "1ms" }
"""
COLDER, COLDEST = (COLD.replace("-12", threshold) for threshold in ("-15", "-20"))
TYPOS = [
    ("sources.temp", "sources.tmep", 'is "tmep" a misspelling of "temp"?'),
    ("frames.cold", "frames.clod", 'are hidden; is "clod" a misspelling of "cold"?'),
    ('"door-*"', '"dor-*"', 'is "dor-*" a misspelling of "door-*"?'),
    ("open =", "opne =", 'is "opne" a misspelling of "open"?'),
]


@pytest.fixture(autouse=True)
def traffic(config_file, redis, namespace, monkeypatch):
    monkeypatch.setattr(reload_command, "REFRESH_SECONDS", 0)
    readings = {"spare": "ok", "temp": -18, "door-1": "open"}
    send(redis, namespace, *({"entity": "a", "source": s, "value": v} for s, v in readings.items()))
    drain(config_file(COLD))


@pytest.fixture
def reload(config_file):
    return lambda text, *options, **redis: cli("reload", "-c", config_file(text, **redis), *options)


@pytest.fixture
def restart(config_file, redis, namespace, caplog):
    """Start a worker with a file, and give the config that is then in force."""

    def run(text):
        caplog.clear()
        own = load_config(config_file(text))
        drain(own)
        return own.with_stored(read_stored(redis, namespace).config)

    return run


def threshold(config):
    return config.frames["cold"].sources["temp"].model.threshold


def logged(caplog, level):
    return [record for record in caplog.records if record.levelno == level]


@pytest.mark.parametrize(("right", "wrong", "message"), TYPOS)
def test_a_reload_that_would_reject_live_traffic_needs_force(
    reload, redis, keys, right, wrong, message
):
    before = redis.hgetall(keys.meta)
    done = reload(COLD.replace(right, wrong))
    assert (done.exit_code, redis.hgetall(keys.meta)) == (2, before)
    assert message in done.stderr and "--force" in done.stderr
    done = reload(COLD.replace(right, wrong), "--force")
    assert (done.exit_code, message in done.stderr) == (0, True)
    assert redis.hget(keys.meta, "config_id") != before[b"config_id"]


def test_what_is_not_in_use_can_be_dropped(reload):
    assert reload(COLD + COLD.replace("cold", "empty")).exit_code == 0
    assert reload(COLD.replace("sources.spare", "# sources.spare")).exit_code == 0


def test_a_start_that_rejects_live_traffic_takes_effect_and_logs_an_error(restart, caplog):
    assert "tmep" in restart(COLD.replace("temp", "tmep")).frames["cold"].sources
    (error,) = logged(caplog, logging.ERROR)
    assert "frames.cold.sources.temp" in error.cause


def test_a_restart_does_not_undo_a_rollback(reload, restart, caplog, redis, keys):
    reload(COLDER)
    assert threshold(restart(COLDER)) == -15
    reload(COLD)
    config_id = redis.hget(keys.meta, "config_id")
    for same in (COLDER, COLDER + "decision.margin = 0.05\n"):
        assert threshold(restart(same)) == -12
        (warning,) = logged(caplog, logging.WARNING)
        assert "`dsfusion reload`" in warning.message
        assert warning.ignored == ["frames.cold.sources.temp.model.threshold: -12 -> -15"]
    assert redis.hget(keys.meta, "config_id") == config_id
    reload(COLDER)
    assert threshold(restart(COLD)) == -15


def test_an_outdated_file_changes_only_what_no_reload_has_replaced(reload, restart):
    reload(COLDER + '[history]\nkeep = "90d"\n')
    config = restart(COLD + "[worker]\ncache_mb = 32\n")
    assert (threshold(config), config.history.keep, config.worker.cache_mb) == (-15, 90 * 86400, 32)
    assert threshold(restart(COLDEST)) == -20
    assert threshold(restart(COLD)) == -20


def test_restarts_alone_go_forth_and_back_with_a_warning(reload, restart, caplog):
    reload(COLDER)
    for text, wanted in [(COLDEST, -20), (COLDER, -15), (COLDEST, -20)]:
        assert threshold(restart(text)) == wanted
        (warning,) = logged(caplog, logging.WARNING)
        assert warning.changes[0].endswith(f"-> {wanted}")
    restart(COLDEST)
    assert not logged(caplog, logging.WARNING)


def test_a_file_replaces_a_restored_config_with_a_warning(
    config_file, restart, redis, namespace, tmp_path, caplog
):
    path, backup = config_file(COLD), tmp_path / "cold.backup"
    assert cli("backup", backup, "-c", path).exit_code == 0
    redis.delete(*redis.keys(f"{namespace}:*"))
    assert cli("restore", backup, "-c", config_file(COLDER)).exit_code == 0
    assert threshold(restart(COLDER)) == -15
    assert "replaces the config that was in force" in caplog.text


def test_a_reload_lists_a_few_changes_and_no_secret(reload):
    hook = '[[webhooks]]\nurl = "http://127.0.0.1:1/hunter2"\n'
    done = reload(COLDER + 'sources."\\u001b" = {}\n' + hook, retention=50)
    assert done.stdout.splitlines()[:-1] == [
        "redis.retention: 1000000 -> 50",
        "frames.cold.sources.temp.model.threshold: -12 -> -15",
        "frames.cold.sources.\\x1b: added",
    ]
    done = reload(COLD + "".join(f"sources.s{number} = {{}}\n" for number in range(50)))
    assert done.stdout.splitlines()[MAX_LINES:-1] == ["and 43 more"]


def test_status_says_whether_the_shards_follow_the_config_in_force(reload, config_file):
    reload(COLDER)
    path = config_file(COLDER)
    digest = load_config(path).digest()
    for follows, text in [(False, "not yet on 1 shard"), (True, "every shard follows it")]:
        assert f"config {digest} is in force; {text}" in cli("status", "-c", path).stdout
        (shard,) = json.loads(cli("status", "--json", "-c", path).stdout)
        assert (shard["config_digest"], shard["follows_config"]) == (digest, follows)
        drain(path)


def test_a_limit_below_the_default_warn_is_accepted_with_a_warning(reload, config_file):
    low = COLD + "conflict.limit = 0.04\n"
    checked = cli("check", "-c", config_file(low))
    assert "never contested; in conflict past 0.04" in checked.stdout
    for done in (checked, reload(low)):
        assert done.exit_code == 0 and "limit = 0.04 is below warn = 0.25" in done.stderr
