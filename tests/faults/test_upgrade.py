"""An upgrade from a real worker of the first release, which wrote state format 1."""

import signal
import time
from contextlib import contextmanager

import pytest
import tomli_w

from tests import releases
from tests.faults.script import TIMELESS, Script
from tests.oracle.stream import fold
from tests.oracle.traffic import FRAMES, traffic
from tests.support import cli, drain, read_stream, send, wait_for, worker_thread
from tests.worker.helpers import assert_as_expected, every_shard, load, report
from workers.config import load_config
from workers.errors import ConfigError

pytestmark = pytest.mark.skipif(
    not releases.is_in_history(releases.FIRST_RELEASE), reason="needs the repository's history"
)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return releases.unpack(releases.FIRST_RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture
def write_config(config_file):
    return lambda frames, **redis: config_file(tomli_w.dumps({"frames": frames}), **redis)


@contextmanager
def old_worker(old, path):
    with releases.start_worker(old, path) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_refuses_to_go_on(process):
    _, log = process.communicate(timeout=60)
    assert (process.returncode, "state format 2; upgrade dsfusion" in log) == (2, True), log


def formats(redis, config):
    keys = [shard.states(frame) for shard in every_shard(config) for frame in config.frames]
    return {state[0] for key in keys for state in redis.hvals(key)}


def lasting(frame):
    """A frame whose evidence outlasts the test, so that the old worker's timers take none away."""
    sources = {
        name: {key: value for key, value in source.items() if key not in ("ttl", "half_life")}
        for name, source in frame["sources"].items()
        if "scores" not in str(source)  # which the old worker does not know
    }
    for source in sources.values():
        if source.get("keep") == 2:  # the old worker leaves out stuck reports, and not their source
            source.pop("stuck_after", None)
    lasts = {"ttl": 50 * 365 * 86400, "dedupe_window": "never"}
    # The releases learn differently. test_accounts.py covers what the old one has learned.
    return frame | lasts | {"sources": sources, "learn": False}


def test_state_and_unread_input_are_taken_over(old, write_config, redis, keys):
    frames = {name: lasting(frame) for name, frame in FRAMES.items() if "joint" not in frame}
    path = write_config(frames)
    # To the old worker, a reading far from a gaussian's means is evidence.
    entries = [
        one
        for one in traffic(3, 1500, frames, is_plain=True)
        if b" 1000000.0" not in one.data.replace(b"-", b"")
    ]
    load(redis, keys, entries[:1000])
    releases.drain(old, path)
    assert formats(redis, load_config(path)) == {1}
    assert redis.zcard(keys.timers("vehicle"))

    load(redis, keys, entries[1000:])
    drain(path)
    assert_as_expected(redis, keys, fold(frames, entries, until_us=time.time() * 1e6))


def test_an_old_worker_keeps_a_report_with_values_for_a_redrive(old, write_config, redis, keys):
    labels = {"*": {"model": "label"}}
    path = write_config({"f": {"hypotheses": ["car", "bus"], "ttl": "1h", "sources": labels}})
    send(redis, keys.namespace, {"entity": "t", "values": {"front": "car", "rear": "car"}})
    releases.drain(old, path)
    assert cli("rejected", "-c", path, "--redrive", "--reason", "bad_source").exit_code == 0
    drain(path)
    assert [result["sources"] for result in read_stream(redis, keys.results)] == [2]


def test_a_rolling_upgrade_loses_nothing(old, write_config, redis):
    path = write_config(TIMELESS, shards=2)
    config = load_config(path)
    script = Script(redis, config, is_plain=True)
    with old_worker(old, path) as process:
        script.send(300)
        script.wait()
        with worker_thread(config) as new:
            while formats(redis, config) != {1, 2} or len(new.health().active) != 1:
                script.send(5)
                script.wait()
                wait_for(lambda: new.health().active)
            script.send(200)
            script.check()  # each release serves one shard
        script.send(200)
        assert_refuses_to_go_on(process)  # when it is left with the other's shard
    with old_worker(old, path) as process:
        assert_refuses_to_go_on(process)
    drain(config)
    script.check()


def test_an_old_worker_that_wakes_from_a_pause_writes_nothing(old, write_config, redis):
    path = write_config(TIMELESS)
    config = load_config(path)
    script = Script(redis, config, is_plain=True)
    with old_worker(old, path) as process:
        script.send(300)
        script.wait()
        process.send_signal(signal.SIGSTOP)
        script.send(300)
        drain(config)
        script.send(300)
        process.send_signal(signal.SIGCONT)
        assert_refuses_to_go_on(process)
    drain(config)
    script.check()


def test_a_reload_waits_for_the_upgrade_and_then_judges_old_states(
    old, write_config, redis, namespace, keys
):
    send(redis, namespace, report("a"), report("b", "camera"))
    frame = TIMELESS["vehicle"]
    with old_worker(old, write_config(TIMELESS)) as process:
        wait_for(lambda: redis.xlen(keys.changes) == 2)
        path = write_config({"vehicle": frame | {"sources": {"radar": {"reliability": 0}}}})
        done = cli("reload", "--config", path)
        assert (done.exit_code, "release 0.1.0, which cannot reload" in done.stderr) == (2, True)
        assert not redis.hexists(keys.meta, "config")
        process.terminate()
        process.wait()
    states = redis.hgetall(keys.states("vehicle"))
    drain(write_config(TIMELESS))
    assert (redis.hgetall(keys.states("vehicle")), redis.xlen(keys.results)) == (states, 2)
    drain(write_config({"vehicle": frame | {"sources": {"radar": {"reliability": 0}}}}))
    (change,) = read_stream(redis, keys.changes)[2:]
    assert (change["entity"], change["status"], change["cause"]) == ("a", "unknown", None)


def test_this_release_refuses_a_later_format(configure, redis, keys):
    redis.hset(keys.meta, "layout:format", 3)
    with pytest.raises(ConfigError, match=r"state format 3, .* upgrade dsfusion"):
        drain(configure())
